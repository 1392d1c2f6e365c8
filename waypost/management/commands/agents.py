import inspect
from collections.abc import Iterator
from typing import Annotated, Any, get_args, get_origin

from waypost import reports
from waypost.management.base import WaypostCommand
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import AgentDefinition


class Command(WaypostCommand):
    help = "List the agents that can be submitted, with their parameters."

    def handle(self, **options: Any) -> None:
        registry.load()
        agents = reports.offered_agents()
        self.emit([reports.agent_report(agent) for agent in agents], lambda: _lines(agents))


def _lines(agents: list[AgentDefinition]) -> Iterator[str]:
    for agent in agents:
        parameters = agent.parameters
        usage = [
            f"{name}={_type_name(hint)}" if name in parameters.required else f"[{name}={_type_name(hint)}]"
            for name, hint in parameters.hints.items()
        ]
        yield " ".join([f"{agent.name} (version {agent.version})", *usage])
        if summary := reports.agent_report(agent)["description"]:
            yield f"    {summary}"


def _type_name(hint: Any) -> str:
    if get_origin(hint) is Annotated:
        hint = get_args(hint)[0]
    return hint.__name__ if isinstance(hint, type) else inspect.formatannotation(hint).replace(" ", "")
