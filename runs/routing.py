"""Which of the loaded agents a worker in certain pools serves."""

from collections.abc import Collection

from runs import registry
from runs.models import Route
from runs.models.route import DEFAULT_POOL

# Waypost's own agents, such as doctor's probe, run in every pool.
EVERYWHERE = "waypost."


def served_in(pools: Collection[str]) -> list[tuple[str, int]]:
    routes = dict(Route.objects.values_list("agent", "pool"))
    return [
        (agent.name, agent.version)
        for agent in registry.agents()
        if agent.name.startswith(EVERYWHERE) or routes.get(agent.name, DEFAULT_POOL) in pools
    ]


def pool_note(agent: str) -> str:
    """For a sentence about a run that nobody serves."""
    pool = Route.objects.filter(agent=agent).exclude(pool=DEFAULT_POOL).values_list("pool", flat=True).first()
    return f" in the pool {pool}" if pool else ""
