"""What it takes to build a model-driven loop of one's own. `waypost.patterns` is made of these."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from waypost.runs import codec, context
from waypost.runs.declarations.definitions import AgentDefinition, definition_of
from waypost.runs.errors import Refused, UsageError
from waypost.tools.definitions import ToolDefinition
from waypost.tools.llm.values import ToolSpec, spec_of


@dataclass(frozen=True)
class Recorded:
    """A finished call of this run, as the journal has it."""

    key: str
    kind: str
    name: str
    # As plain JSON, with secrets masked and long values shortened.
    arguments: Any
    # The arguments that were used in their place, if a reviewer edited the call.
    edited: dict[str, Any] | None
    # What the call raised in the agent.
    error: Exception | None
    # Whether it changed something outside, or would have but for observe mode.
    acted: bool
    _output: bytes = field(repr=False)

    @property
    def json(self) -> Any:
        """The result as plain JSON."""
        return codec.readable(self._output)

    def result(self, annotation: Any = Any) -> Any:
        """The result as that type. Raises the call's error if it had one."""
        if self.error:
            raise self.error
        return codec.decode(self._output, annotation)


def tool_spec(function: Callable[..., Any]) -> ToolSpec:
    """A tool or an agent as a model would see it: its name, its docstring and the JSON Schema of its parameters."""
    definition = definition_of(function)
    if not isinstance(definition, ToolDefinition | AgentDefinition):
        raise TypeError(f"Expected a function declared with @tool or @agent, not {function!r}.")
    return spec_of(definition)


def call_tool(tool: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Calls a tool with arguments in plain JSON. Raises Refused, and makes no call, if they do not fit."""
    definition = definition_of(tool)
    if not isinstance(definition, ToolDefinition):
        raise TypeError(f"call_tool takes a function declared with @tool, not {tool!r}.")
    try:
        typed = definition.parameters.parse(arguments)
        # NaN is under every threshold, that of an `approval=` too.
        if b'{"$float":' in codec.encode(typed):
            raise codec.Mismatch("Every number must be finite")
    except (codec.Mismatch, codec.Unstorable) as error:
        raise Refused(f"The arguments do not fit {definition}. {error}.") from None
    if (scope := context.scope_or_none(str(definition))) is None:
        return definition.parameters.call(tool, typed)
    from waypost.tools.effects import calling

    return calling.call_tool(scope, definition, typed, given=arguments)


def last_call() -> str:
    """The key of the latest durable call in this branch or turn. It is a reference to that call's record."""
    if not (key := context.scope("last_call").last_key):
        raise UsageError("last_call() must follow a durable call in the same branch or turn.")
    return key


def recorded(keys: Iterable[str]) -> dict[str, Recorded]:
    """The finished calls among these keys, those of earlier turns of a loop included."""
    if isinstance(keys, str):
        raise TypeError("recorded takes a list of keys.")
    session = context.scope("recorded").session
    from waypost import _recorded

    return _recorded.load(session, list(keys))


def block(message: str) -> None:
    """Blocks this branch with that explanation, and returns once an operator has resumed the run."""
    scope = context.scope("block")
    from waypost.runs.engine.call import Call
    from waypost.runs.models import Reason

    call = Call(scope, "block", "block")
    if call.finished:
        return call.outcome()
    call.go_live()
    # The call may have a row without having blocked, as after the cap on steps held it up.
    if not call.journal.read(scope.session.run.waits.filter(key=call.key, reason=Reason.ERROR).exists):
        call.wait(Reason.ERROR, str(message))
    call.finish(codec.encode(None))
    return call.conclude()
