"""`call_tool` of a tool with the user's decorators above it, which run as part of the agent's own code."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from waypost.runs import awaiting, codec, context
from waypost.runs.declarations import decorated
from waypost.runs.declarations.definitions import StepDefinition
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.engine import coroutines
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.errors import RECORDABLE, Recordable, Refused, UsageError
from waypost.runs.values import Recorded
from waypost.tools.effects import calling

ANSWER = "answer:"


def call(
    scope: Scope, outer: Callable[..., Any], tool: StepDefinition, typed: Arguments, given: Mapping[str, Any]
) -> Any:
    """`last_call` must lead to what the caller got, so an answer that is not the tool's own gets a record."""
    called, own = "", b""

    @awaiting.off_loop
    def inner(arguments: Arguments) -> Any:
        nonlocal called, own
        here, whole = context.scope(str(tool)), tool.parameters.with_defaults
        try:
            result = calling.call_for_model(here, tool, arguments, given if whole(arguments) == whole(typed) else None)
        except tuple(RECORDABLE.values()) as error:
            called, own = here.last_key, codec.encode(error)
            raise
        called, own = here.last_key, codec.encode(result)
        return result

    def record(answer: Any) -> None:
        try:
            output = codec.encode(answer)
        except codec.Unstorable as error:
            raise UsageError(f"What the decorator above {tool} gave cannot be stored: {error}.") from None
        if (called, own) != (scope.last_key, output):
            step = LiveStep(scope, "step", ANSWER + tool.name, {"call": called})
            if not step.finished:
                step.go_live()
                step.fail(answer) if isinstance(answer, Recordable) else step.finish(output)
                step.session.back_in_agent_code()

    try:
        answer = decorated.call_around(outer, tool.declared, inner, tool.parameters, typed, coroutines.run)
    except tuple(RECORDABLE.values()) as error:
        record(error)
        raise
    except Refused as error:
        if called:
            raise UsageError(f"The decorator above {tool} refused a call that it had made: {error}") from error
        raise
    record(answer)
    return answer


def with_their_calls(
    found: dict[str, Recorded], load: Callable[[list[str]], dict[str, Recorded]]
) -> dict[str, Recorded]:
    """A decorator's answer reads as the call that it came of, with another outcome."""
    answers = {key: one for key, one in found.items() if one.name.startswith(ANSWER)}
    calls = load([one.arguments["call"] for one in answers.values()])
    for key, one in answers.items():
        made = calls.get(one.arguments["call"]) or replace(one, kind="tool", name=one.name.removeprefix(ANSWER))
        found[key] = replace(made, key=key, error=one.error, _output=one._output)
    return found
