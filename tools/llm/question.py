"""What `generate` asks of a model: checked, fingerprinted, and put into a request only if one is needed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from waypost.runs import codec
from waypost.runs.declarations.definitions import definition_of, is_for_models
from waypost.runs.errors import UsageError
from waypost.runs.values import Artifact
from waypost.tools.llm.answers import InvalidOutput
from waypost.tools.llm.output import TypedOutput
from waypost.tools.llm.values import Message, ToolSpec, short_hash, spec_of

if TYPE_CHECKING:
    from waypost.tools.llm.client import Request

# Providers take fewer characters in a tool's name than Waypost does.
NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
NAME_CHARACTERS = 64

_typed_output = lru_cache(maxsize=256)(TypedOutput)


class Question:
    def __init__(self, prompt: Any, instructions: Any, output: Any, history: Any, tools: Any) -> None:
        if instructions is not None and not isinstance(instructions, str):
            raise UsageError(f"instructions= of generate must be text, not {instructions!r:.60}.")
        self.instructions = instructions
        self.prompt = _checked_prompt(prompt)
        self.history = _checked_history(history, has_prompt=bool(self.prompt))
        self.tools = _checked_tools(tools)
        if self.tools and output not in (str, Message):
            raise UsageError("generate takes tools= or output=, not both: with tools it returns a Message.")
        self.output = Message if self.tools else output
        self.typed = None
        if self.output not in (str, Message):
            self.typed = _typed_output(output) if isinstance(output, type) else TypedOutput(output)

    def arguments(self) -> dict[str, Any]:
        """What replay compares. The history is there by its hash, so that a turn's record does not grow with it."""
        try:
            history = {"messages": len(self.history), "hash": codec.fingerprint(self.history)}
        except codec.Unstorable as error:
            raise UsageError(f"The history given to generate cannot be stored: {error}.") from None
        prompt = self.prompt[0] if len(self.prompt) == 1 else self.prompt or None
        return {"prompt": prompt} | ({"history": history} if self.history else {})

    @cached_property
    def versions(self) -> dict[str, str]:
        schema = self.typed.schema if self.typed else list(self.tools.values())
        return {"instructions": short_hash(self.instructions or ""), "schema": short_hash(schema)}

    def request(self, model: Any) -> Request:
        from pydantic_ai.messages import InstructionPart
        from pydantic_ai.models import ModelRequestParameters
        from pydantic_ai.tools import ToolDefinition as WireTool

        from waypost.tools.llm import client, wire

        parameters = ModelRequestParameters(
            function_tools=[
                WireTool(name=name, description=spec.description, parameters_json_schema=spec.schema)
                for name, spec in self.tools.items()
            ],
            instruction_parts=[InstructionPart(wire.sendable(self.instructions))] if self.instructions else None,
            **(self.typed.parameters(model) if self.typed else {}),
        )
        history = [_renamed(message, sendable_name) for message in self.history]
        return client.Request(wire.to_wire(history, self.prompt), parameters)

    def answer(self, response: Any) -> Any:
        from waypost.tools.llm import wire

        if self.typed:
            return self.typed.parse(response)
        if self.output is Message:
            message = wire.from_wire(response)
            return _renamed(message, lambda name: self.tools[name].name if name in self.tools else name)
        if response.text is None:
            raise InvalidOutput("the answer calls a tool, but there are none: it must be text")
        return response.text


@lru_cache(maxsize=1024)
def sendable_name(name: str) -> str:
    return NOT_IN_NAME.sub("_", name)[:NAME_CHARACTERS] or "_"


def _renamed(message: Message, rename: Any) -> Message:
    if all(rename(call.name) == call.name for call in message.calls):
        return message
    return replace(message, calls=tuple(replace(call, name=rename(call.name)) for call in message.calls))


def _checked_prompt(prompt: Any) -> list[str | Artifact]:
    parts = [] if prompt is None else list(prompt) if isinstance(prompt, list | tuple) else [prompt]
    if wrong := [part for part in parts if not isinstance(part, str | Artifact)]:
        raise UsageError(f"The prompt of generate is text, an Artifact or a list of these, not {wrong[0]!r:.60}.")
    return [part for part in parts if isinstance(part, Artifact) or part.strip()]


def _checked_history(history: Any, *, has_prompt: bool) -> list[Message]:
    """A provider would refuse these too, but only after a request, and less clearly."""
    if not isinstance(history, Sequence) or not all(isinstance(one, Message) for one in history):
        raise UsageError("history= of generate must be a list of Message.")
    unanswered: list[str] = []
    for place, message in enumerate(history):
        if message.role == "tool":
            if message.call_id not in unanswered:
                raise UsageError(f"Message {place} of the history answers {message.call_id!r}, which is no open call.")
            unanswered.remove(message.call_id)
        elif unanswered:
            break
        else:
            unanswered = [call.id for call in message.calls]
    if unanswered:
        raise UsageError(f"In the history, the call {unanswered[0]!r} is not followed by a tool's Message for it.")
    if not has_prompt and (not history or history[-1].role == "assistant"):
        raise UsageError("generate needs a prompt, or a history that ends with a user's or a tool's Message.")
    return list(history)


def _checked_tools(tools: Any) -> dict[str, ToolSpec]:
    if not isinstance(tools, list | tuple):
        raise UsageError("tools= of generate takes a list of tools.")
    specs: dict[str, ToolSpec] = {}
    for spec in map(_spec, tools):
        if (name := sendable_name(spec.name)) in specs:
            raise UsageError(f"generate was given two tools that a model would know as {name}.")
        specs[name] = spec
    return specs


def _spec(tool: Any) -> ToolSpec:
    if isinstance(tool, ToolSpec):
        return tool
    if not is_for_models(found := definition_of(tool)):
        raise UsageError(f"tools= of generate takes functions declared with @tool, or ToolSpec, not {tool!r:.60}.")
    return spec_of(found)
