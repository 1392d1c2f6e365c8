import inspect
from collections.abc import Iterator
from typing import Any

from runs import registry
from runs.definitions import AgentDefinition
from waypost.management.base import WaypostCommand


class Command(WaypostCommand):
    help = "List the agents that can be submitted, with their parameters."

    def handle(self, **options: Any) -> None:
        registry.load()
        agents = [agent for agent in registry.agents() if not agent.name.startswith("waypost.")]
        data = [
            {"name": one.name, "version": one.version, "description": _summary(one), "input": one.parameters.schema}
            for one in agents
        ]
        self.emit(data, lambda: _lines(agents))


def _summary(agent: AgentDefinition) -> str:
    return " ".join((inspect.getdoc(agent.function) or "").partition("\n\n")[0].split())


def _lines(agents: list[AgentDefinition]) -> Iterator[str]:
    for agent in agents:
        parameters = agent.parameters
        usage = [
            f"{name}={_type_name(hint)}" if name in parameters.required else f"[{name}={_type_name(hint)}]"
            for name, hint in parameters.hints.items()
        ]
        yield " ".join([f"{agent.name} (version {agent.version})", *usage])
        if summary := _summary(agent):
            yield f"    {summary}"


def _type_name(hint: Any) -> str:
    return hint.__name__ if isinstance(hint, type) else inspect.formatannotation(hint).replace(" ", "")
