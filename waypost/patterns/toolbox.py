"""What a loop offers its model, and the carrying out of what the model asks for."""

import json
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from typing import Any

from waypost import (
    Artifact,
    ChildFailed,
    Refused,
    Rejected,
    Skip,
    StepFailed,
    TimedOut,
    ToolRequest,
    ToolSpec,
    call_tool,
    current_run,
    last_call,
    recorded,
    spawn,
    step,
    tool_spec,
)
from waypost.patterns.context import READING_STEP
from waypost.patterns.state import State

Function = Callable[..., Any]

FINAL_ANSWER = "final_answer"
READ_RESULT = "read_result"
READING = ToolSpec(
    name=READ_RESULT,
    description="Read on in a result that was cut short, or read a text artifact by its digest.",
    schema={
        "type": "object",
        "properties": {"reference": {"type": "string"}, "offset": {"type": "integer", "minimum": 0}},
        "required": ["reference"],
    },
)


@step(name="patterns.refuse_call")
def refuse_call(tool: str, reason: str) -> str:
    return f"The call of {tool} was not made. {reason}"


@step(name=READING_STEP)
def note_reading(source: Artifact | str, offset: int) -> None:
    """Records what was read. The text is stored already."""


def permitted(tools: Sequence[Function]) -> list[Function]:
    allowed = current_run().tools
    return [tool for tool in tools if allowed is None or tool_spec(tool).name in allowed]


class Toolbox:
    def __init__(self, tools: Sequence[Function], specialists: Sequence[Function], output: Any) -> None:
        tools = permitted(tools)
        self._tools = {tool_spec(tool).name: tool for tool in tools}
        self._specialists = {tool_spec(agent).name: agent for agent in specialists}
        self.specs = [*map(tool_spec, [*tools, *specialists]), READING]
        self._answer = None if output is str else _answer_model(output)
        if self._answer:
            description = "End the task with its result. Call it alone, once all else is done."
            self.specs.append(ToolSpec(FINAL_ANSWER, description, self._answer.model_json_schema()))
        names = [spec.name for spec in self.specs]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"A tool loop was given two things named {twice[0]}. Each needs its own name.")

    @property
    def typed(self) -> bool:
        return self._answer is not None

    def answer(self, request: ToolRequest) -> Any:
        """The typed result in a call of final_answer. Raises Refused if it does not fit."""
        from pydantic import ValidationError

        assert self._answer is not None
        try:
            return self._answer.model_validate_json(json.dumps(request.arguments)).answer
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()[:5])
            raise Refused(f"The answer does not fit. {'; '.join(problems)}.") from None

    def carry_out(self, request: ToolRequest, state: State, loop_key: str) -> str:
        """Returns the key of the record that answers the request, whatever became of it."""
        try:
            with suppress(Rejected, TimedOut, StepFailed, ChildFailed, Skip):
                self._dispatch(request, state, loop_key)
        except Refused as error:
            refuse_call(request.name, str(error))
        return last_call()

    def _dispatch(self, request: ToolRequest, state: State, loop_key: str) -> None:
        if request.invalid:
            raise Refused("Its arguments are not a JSON object.")
        if tool := self._tools.get(request.name):
            call_tool(tool, request.arguments)
        elif agent := self._specialists.get(request.name):
            spawn(agent, request.arguments).result()
        elif request.name == READ_RESULT:
            _read(request.arguments, state, loop_key, self._tools)
        elif request.name == FINAL_ANSWER and self.typed:
            self.answer(request)
            raise Refused("Call it alone, after you have seen the results of your other calls.")
        else:
            raise Refused(f"There is no such tool. There are: {', '.join(spec.name for spec in self.specs)}.")


def _read(arguments: dict[str, Any], state: State, loop_key: str, offered: Container[str]) -> None:
    """The model may read only what this loop was given or has got."""
    reference, offset = arguments.get("reference"), arguments.get("offset", 0)
    if not isinstance(reference, str) or type(offset) is not int or offset < 0:
        raise Refused("It takes a reference as text, and an offset from 0 up.")
    if artifact := next((one for one in state.artifacts if one.digest == reference), None):
        try:
            artifact.read().decode()
        except Refused:
            raise Refused(f"{artifact.name} is too large to read as text. Pass it to a tool instead.") from None
        except (UnicodeDecodeError, LookupError):
            raise Refused(f"{artifact.name} cannot be read as text. Pass it to a tool instead.") from None
        return note_reading(artifact, offset)
    # This turn's own calls are left out: on replay they may have finished since.
    turn = reference.removeprefix(f"{loop_key}[").partition("]")[0]
    is_earlier = reference.startswith(f"{loop_key}[") and turn.isdecimal() and float(turn) <= state.count
    found = recorded([reference]).get(reference) if is_earlier else None
    if found is None or (found.kind not in ("tool", "child", "signal") and found.name not in offered):
        raise Refused("There is no result or artifact with that reference.")
    return note_reading(reference, offset)


def _answer_model(output: Any) -> Any:
    from pydantic import create_model

    return create_model("FinalAnswer", answer=(output, ...))
