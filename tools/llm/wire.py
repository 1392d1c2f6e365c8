"""Between Waypost's messages and pydantic-ai's."""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from operator import is_
from typing import Any

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters

from waypost.runs import limits
from waypost.runs.codec import nesting
from waypost.runs.errors import UsageError
from waypost.runs.values import Artifact
from waypost.tools.llm.values import INVALID_JSON, Message, ToolRequest, short_hash

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
SURROGATE = re.compile("[\ud800-\udfff]")
# What is kept of a call's id before a number is added. OpenAI takes 40 in all.
ID_CHARACTERS = 32

_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def sendable(text: str) -> str:
    return text if text.isascii() else SURROGATE.sub("\ufffd", text)


def storable(response: ModelResponse) -> dict[str, Any]:
    return ModelMessagesTypeAdapter.dump_python([response], mode="json", exclude_none=True)[0]


def restore(stored: dict[str, Any]) -> ModelResponse:
    (response,) = ModelMessagesTypeAdapter.validate_json(json.dumps([stored]))
    assert isinstance(response, ModelResponse)
    return response


def contents_of(messages: Sequence[ModelMessage]) -> list[Any]:
    """What stays the same when an agent builds these messages again. Instructions are a version, not an argument."""
    dumped = ModelMessagesTypeAdapter.dump_python(list(messages), mode="json")
    parts = [part for message in dumped for part in message["parts"] if part["part_kind"] != "system-prompt"]
    return [[part.get(name) for name in ("part_kind", "tool_name", "content", "args")] for part in parts]


def versions_of(messages: Sequence[ModelMessage], parameters: ModelRequestParameters) -> dict[str, str]:
    system = [part.content for one in messages for part in one.parts if isinstance(part, SystemPromptPart)]
    return {
        "instructions": short_hash([*system, *instructions_of(messages, parameters)]),
        "schema": short_hash(schemas_of(parameters)),
    }


def instructions_of(messages: Sequence[ModelMessage], parameters: ModelRequestParameters) -> list[str]:
    given = [part.content for part in parameters.instruction_parts or ()]
    return given or [one.instructions for one in messages if isinstance(one, ModelRequest) and one.instructions][-1:]


def schemas_of(parameters: ModelRequestParameters) -> list[Any]:
    tools = [[one.name, one.description, one.parameters_json_schema] for one in parameters.tool_defs.values()]
    return tools + ([[parameters.output_object.json_schema]] if parameters.output_object else [])


def texts_in(content: Any) -> Iterator[str]:
    return (part for part in nesting.parts(content) if isinstance(part, str))


def user_content(prompt: Sequence[str | Artifact]) -> Any:
    parts = [sendable(one) if isinstance(one, str) else _attachment(one) for one in prompt]
    return "\n\n".join(map(str, parts)) if all(isinstance(one, str) for one in parts) else parts


def _attachment(artifact: Artifact) -> str | BinaryContent:
    if artifact.size > limits.VALUE_BYTES:
        raise UsageError(
            f"The artifact {artifact.name} takes {artifact.size:,} bytes, and a model is sent at most "
            f"{limits.VALUE_BYTES:,}. Have a step read it with open(), and pass on what the model needs"
        )
    if artifact.media_type in (*IMAGES, PDF):
        return BinaryContent(artifact.read(), media_type=artifact.media_type)
    try:
        return f"<document name={json.dumps(artifact.name)}>\n{artifact.read().decode('utf-8-sig')}\n</document>"
    except UnicodeDecodeError:
        raise UsageError(
            f"The artifact {artifact.name} ({artifact.media_type}) is not a PDF, an image or UTF-8 text"
        ) from None


def to_wire(history: Sequence[Message], prompt: Sequence[str | Artifact]) -> list[ModelMessage]:
    messages: list[ModelMessage] = []
    names: dict[str | None, str] = {}

    def add(part: Any) -> None:
        if not messages or not isinstance(messages[-1], ModelRequest):
            messages.append(ModelRequest([]))
        messages[-1].parts = [*messages[-1].parts, part]

    for message in history:
        if message.role == "assistant":
            names |= {call.id: call.name for call in message.calls}
            messages.append(_response(message))
        elif message.role == "tool":
            add(ToolReturnPart(names[message.call_id], sendable(message.text) or "(empty)", str(message.call_id)))
        else:
            add(UserPromptPart(sendable(message.text) or "(empty)"))
    if prompt:
        add(UserPromptPart(user_content(prompt)))
    return messages


def _response(message: Message) -> ModelResponse:
    # Signed thinking is only valid beside the very answer that it led to.
    if message.opaque and _plain(original := restore(json.loads(message.opaque))) == dataclasses.replace(
        message, opaque=None
    ):
        return original
    calls = [ToolCallPart(call.name, sendable(_as_json(call.arguments)), call.id) for call in message.calls]
    text = sendable(message.text) or ("" if calls else "(empty)")
    return ModelResponse([*([TextPart(text)] if text else []), *calls])


def from_wire(response: ModelResponse) -> Message:
    special = any(not isinstance(part, TextPart | ToolCallPart) for part in response.parts)
    signed = any(call.provider_details for call in response.tool_calls)
    message = _plain(response)
    return dataclasses.replace(message, opaque=json.dumps(storable(response))) if special or signed else message


def _plain(response: ModelResponse) -> Message:
    calls = (ToolRequest(part.tool_call_id, part.tool_name, arguments_in(part.args)) for part in response.tool_calls)
    return Message("assistant", response.text or "", tuple(calls))


def arguments_in(given: Any) -> dict[str, Any]:
    text = given if isinstance(given, str) else json.dumps(given or {})
    try:
        parsed = json.loads(text or "{}", parse_constant=int)
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {INVALID_JSON: text}


def with_unique_ids(messages: Sequence[Any]) -> list[Any]:
    """Some servers number the calls of each answer from one, or give all the same id. Others refuse such a history."""
    taken: set[str] = set()
    unanswered: dict[str, list[str]] = {}

    def renamed(part: Any) -> Any:
        if isinstance(part, ToolCallPart):
            unique, number = part.tool_call_id, len(taken)
            while unique in taken:
                unique, number = f"{part.tool_call_id[:ID_CHARACTERS]}_{number}", number + 1
            taken.add(unique)
            unanswered.setdefault(part.tool_call_id, []).append(unique)
        elif calls := unanswered.get(getattr(part, "tool_call_id", "")):
            unique = calls.pop(0)
        else:
            return part
        return part if unique == part.tool_call_id else dataclasses.replace(part, tool_call_id=unique)

    result = []
    for message in messages:
        if isinstance(message, ModelResponse):
            unanswered.clear()
        parts = list(map(renamed, message.parts))
        result.append(message if all(map(is_, parts, message.parts)) else dataclasses.replace(message, parts=parts))
    return result
