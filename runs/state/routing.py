"""Which of the loaded agents a worker in certain pools serves."""

from collections.abc import Collection

from waypost.runs import conf
from waypost.runs.declarations import registry
from waypost.runs.models import Route
from waypost.runs.models.route import DEFAULT_POOL


def served_in(pools: Collection[str]) -> list[tuple[str, int]]:
    """Waypost's own agents run in every pool."""
    routes = dict(Route.objects.values_list("agent", "pool"))
    return [
        (agent.name, agent.version)
        for agent in registry.agents()
        if agent.name.startswith(registry.OWN_PREFIX) or routes.get(agent.name, DEFAULT_POOL) in pools
    ]


def pools() -> dict[str, str]:
    """By agent, for those that are not in the default pool."""
    return dict(Route.objects.exclude(pool=DEFAULT_POOL).values_list("agent", "pool"))


def worker_command(pool: str | None) -> str:
    """For a sentence about a run that nobody serves."""
    return f"`{conf.program()} worker{f' --pool {pool}' if pool else ''}`"
