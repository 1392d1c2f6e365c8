"""What it takes to build a model-driven loop of one's own. `waypost.patterns` is made of these."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from waypost.runs import codec, context
from waypost.runs.awaiting import off_loop
from waypost.runs.declarations import decorated
from waypost.runs.declarations.definitions import AgentDefinition, definition_of, is_for_models
from waypost.runs.errors import Refused, UsageError
from waypost.runs.values import Recorded
from waypost.tools.llm.values import ToolSpec, spec_of

T = TypeVar("T")


def tool_spec(function: Callable[..., Any]) -> ToolSpec:
    """A tool or an agent as a model would see it: its name, its docstring and the JSON Schema of its parameters."""
    definition = definition_of(function)
    if not isinstance(definition, AgentDefinition) and not is_for_models(definition):
        raise TypeError(f"Expected a function declared with @tool, @agent or @step(workspace=True), not {function!r}.")
    return spec_of(definition)


@off_loop
def call_tool(tool: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Calls a tool with arguments in plain JSON. Raises Refused, and makes no call, if they do not fit."""
    definition = definition_of(tool)
    if not is_for_models(definition):
        raise TypeError(f"call_tool takes a function declared with @tool or @step(workspace=True), not {tool!r}.")
    try:
        typed = definition.parameters.parse(arguments)
        # NaN is under every threshold, that of an `approval=` too.
        if b'{"$float":' in codec.encode(typed):
            raise codec.Mismatch("Every number must be finite")
    except (codec.Mismatch, codec.Unstorable) as error:
        raise Refused(f"The arguments do not fit {definition}. {error}.") from None
    if (scope := context.scope_or_none(str(definition))) is None:
        return decorated.call(tool, definition.parameters, typed)
    from waypost.tools.effects import calling, decorated_tools

    if tool is definition.declared:
        return calling.call_for_model(scope, definition, typed, arguments)
    return decorated_tools.call(scope, tool, definition, typed, arguments)


@off_loop
def first(branches: Mapping[str, Callable[[], T]]) -> tuple[str, T]:
    """In a loop: runs the branches in order, and returns the name and result of the first that ends.

    One that has to wait stays open, and goes on when a later `first` of that loop is given its name again.
    """
    scope = context.scope("first")
    from waypost.runs.engine import racing

    return racing.first(scope, branches)


def last_call() -> str:
    """The key of the latest durable call in this branch or turn. It is a reference to that call's record."""
    if not (key := context.scope("last_call").last_key):
        raise UsageError("last_call() must follow a durable call in the same branch or turn.")
    return key


@off_loop
def recorded(keys: Iterable[str]) -> dict[str, Recorded]:
    """The finished calls among these keys, those of earlier turns of a loop included."""
    if isinstance(keys, str):
        raise TypeError("recorded takes a list of keys.")
    session = context.scope("recorded").session
    from waypost.tools.effects import decorated_tools, reading_back

    load = partial(reading_back.load, session)
    return decorated_tools.with_their_calls(load(list(keys)), load)


@off_loop
def block(message: str) -> None:
    """Blocks this branch with that explanation, and returns once an operator has resumed the run."""
    scope = context.scope("block")
    from waypost.runs.engine.live_step import LiveStep
    from waypost.runs.models import Reason

    step = LiveStep(scope, "block", "block")
    if step.finished:
        return step.outcome()
    step.go_live()
    # The call may have a row without having blocked, as after the cap on steps held it up.
    if not step.journal.read(scope.session.run.waits.filter(key=step.key, reason=Reason.ERROR).exists):
        step.wait(Reason.ERROR, str(message))
    step.finish(codec.encode(None))
    return step.conclude()
