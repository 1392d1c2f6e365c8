"""Between Waypost's messages and pydantic-ai's, and the most tokens that a request can take."""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai.messages import (
    BinaryContent,
    FileUrl,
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

from waypost.runs.errors import UsageError
from waypost.runs.values import Artifact
from waypost.tools.llm.client import Request
from waypost.tools.llm.values import INVALID_JSON, Message, ToolRequest, short_hash

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
SURROGATE = re.compile("[\ud800-\udfff]")
PDF_PAGE = re.compile(rb"/Type\s*/Page\b")

# What providers add around the text: roles and separators, and their own instructions for using tools.
TOKENS_PER_REQUEST, TOKENS_PER_PART, TOKENS_FOR_TOOLS = 100, 16, 700
TOKENS_PER_IMAGE, TOKENS_PER_PAGE = 50_000, 15_000
LARGEST_CONTEXT = 1_000_000


def sendable(text: str) -> str:
    return SURROGATE.sub("\ufffd", text)


def storable(response: ModelResponse) -> dict[str, Any]:
    """As plain JSON. The calls of a cut-off answer are left out, so that nobody can run them."""
    if response.finish_reason == "length":
        response = dataclasses.replace(response, parts=[p for p in response.parts if not isinstance(p, ToolCallPart)])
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
        "instructions": short_hash([*system, *_instructions(messages, parameters)]),
        "schema": short_hash(_schemas(parameters)),
    }


def _instructions(messages: Sequence[ModelMessage], parameters: ModelRequestParameters) -> list[str]:
    given = [part.content for part in parameters.instruction_parts or ()]
    return given or [one.instructions for one in messages if isinstance(one, ModelRequest) and one.instructions][-1:]


def _schemas(parameters: ModelRequestParameters) -> list[Any]:
    tools = [[one.name, one.description, one.parameters_json_schema] for one in parameters.tool_defs.values()]
    return tools + ([[parameters.output_object.json_schema]] if parameters.output_object else [])


def user_content(prompt: Sequence[str | Artifact]) -> Any:
    parts = [sendable(one) if isinstance(one, str) else _attachment(one) for one in prompt]
    return "\n\n".join(map(str, parts)) if all(isinstance(one, str) for one in parts) else parts


def _attachment(artifact: Artifact) -> str | BinaryContent:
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
    calls = [
        ToolCallPart(call.name, sendable(json.dumps(call.arguments, ensure_ascii=False, default=str)), call.id)
        for call in message.calls
    ]
    text = sendable(message.text) or ("" if calls else "(empty)")
    return ModelResponse([*([TextPart(text)] if text else []), *calls])


def from_wire(response: ModelResponse) -> Message:
    special = any(not isinstance(part, TextPart | ToolCallPart) for part in response.parts)
    signed = any(call.provider_details for call in response.tool_calls)
    message = _plain(response)
    faithful = [call.id for call in message.calls] == [call.tool_call_id for call in response.tool_calls]
    if (special or signed) and faithful:
        return dataclasses.replace(message, opaque=json.dumps(storable(response)))
    return message


def _plain(response: ModelResponse) -> Message:
    calls: dict[str, ToolRequest] = {}
    for part in response.tool_calls:
        # Some servers give every call of an answer the same id.
        unique = part.tool_call_id if part.tool_call_id not in calls else f"{part.tool_call_id}_{len(calls)}"
        calls[unique] = ToolRequest(unique, part.tool_name, _arguments(part.args))
    return Message("assistant", response.text or "", tuple(calls.values()))


def _arguments(given: Any) -> dict[str, Any]:
    text = given if isinstance(given, str) else json.dumps(given or {})
    try:
        parsed = json.loads(text or "{}", parse_constant=int)
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {INVALID_JSON: text}


def most_tokens(request: Request, context_size: int | None, *, published: bool = True) -> int:
    """No tokenizer makes more tokens of a text than it has bytes, and no request is billed beyond the context.

    A context size that an admin gave may be below the real one, so it bounds only what cannot be measured.
    """
    parameters = request.parameters
    total = TOKENS_PER_REQUEST + _size(_instructions(request.messages, parameters))
    if schemas := _schemas(parameters):
        total += TOKENS_FOR_TOOLS + _size(schemas)
    for message in request.messages:
        total += sum(TOKENS_PER_PART + sum(map(_size, _contents(part))) for part in message.parts)
    if not published and not parameters.native_tools and total < LARGEST_CONTEXT:
        return total
    return min(LARGEST_CONTEXT if parameters.native_tools else total, context_size or max(total, LARGEST_CONTEXT))


def _contents(part: Any) -> Iterator[Any]:
    for name in ("content", "args", "tool_name", "tool_call_id", "signature"):
        if (value := getattr(part, name, None)) is not None:
            yield value


def _size(content: Any) -> int:
    if isinstance(content, str):
        return len(content.encode(errors="replace"))
    if isinstance(content, BinaryContent):
        if content.media_type == PDF:
            # Pages in compressed object streams cannot be counted from outside.
            pages = 0 if b"/ObjStm" in content.data else len(PDF_PAGE.findall(content.data))
            return pages * TOKENS_PER_PAGE or LARGEST_CONTEXT
        return TOKENS_PER_IMAGE if content.is_image else len(content.data)
    if isinstance(content, FileUrl):
        return LARGEST_CONTEXT
    if isinstance(content, list | tuple):
        return sum(_size(item) + 4 for item in content)
    return len(json.dumps(content, default=repr))
