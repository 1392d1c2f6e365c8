"""The most and the fewest tokens that a request can take, whatever the tokenizer."""

import io
import json
import re
from typing import Any

from pydantic_ai.messages import (
    BinaryContent,
    CompactionPart,
    FileUrl,
    SystemPromptPart,
    TextPart,
    ToolReturnPart,
    UploadedFile,
    UserPromptPart,
)
from pypdf import PdfReader

from waypost.tools.llm import wire
from waypost.tools.llm.client import Request

# What providers add around the text: roles and separators, and their own instructions for using tools.
TOKENS_PER_REQUEST, TOKENS_PER_PART, TOKENS_FOR_TOOLS = 100, 16, 700
TOKENS_PER_IMAGE, TOKENS_PER_PAGE = 50_000, 15_000
LARGEST_CONTEXT = 1_000_000
SENT_FIELDS = ("content", "args", "tool_name", "tool_call_id", "signature")
# With these settings the provider adds to the messages or takes from them.
CONTEXT_SETTINGS = re.compile("previous_(response|message)_id|conversation|context_management")

# Tokenizers split at least here: between words, within long numbers, and within scripts that have no spaces.
PIECE = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]{1,4}|[^\W\d_]{1,32}|\d{1,3}")
# No server's context is smaller, so a shorter prompt is never cut.
SMALLEST_CONTEXT = 1024


def most_tokens(request: Request, context_size: int | None, *, published: bool = True) -> int:
    """No tokenizer makes more tokens of a text than it has bytes, and no request is billed beyond the context.

    A context size that an admin gave may be below the real one, so it bounds only what cannot be measured.
    """
    parameters = request.parameters
    total = TOKENS_PER_REQUEST + size(wire.instructions_of(request.messages, parameters))
    if schemas := wire.schemas_of(parameters):
        total += TOKENS_FOR_TOOLS + size(schemas)
    for message in request.messages:
        total += sum(TOKENS_PER_PART + sum(map(size, _contents(part))) for part in message.parts)
    if parameters.native_tools or _provider_keeps_context(request):
        total = max(total, LARGEST_CONTEXT)
    if not published and total < LARGEST_CONTEXT:
        return total
    return min(total, context_size or total)


def was_cut(request: Request, tokens_read: int) -> bool:
    """Whether the server read fewer tokens than the text alone must have. Ollama cuts a prompt without a word."""
    parts = [part for message in request.messages for part in message.parts]
    asked_for = request.settings.get("openai_truncation") == "auto" or _provider_keeps_context(request)
    if asked_for or any(isinstance(part, CompactionPart) for part in parts):
        return False
    shown = [
        one.content for one in parts if isinstance(one, SystemPromptPart | UserPromptPart | TextPart | ToolReturnPart)
    ]
    text = " ".join(wire.texts_in([wire.instructions_of(request.messages, request.parameters), shown]))
    least = max(tokens_read, SMALLEST_CONTEXT)
    # With a margin for pieces that one token spans, such as "don't".
    return len(text) // 5 > least and len(PIECE.findall(text)) * 4 // 5 > least


def _provider_keeps_context(request: Request) -> bool:
    given = request.settings | request.extra_body
    # "auto" stands for messages that the request holds too.
    return any(CONTEXT_SETTINGS.search(name) and value and value != "auto" for name, value in given.items())


def _contents(part: Any) -> list[Any]:
    return [value for name in SENT_FIELDS if (value := getattr(part, name, None)) is not None]


def size(content: Any) -> int:
    if isinstance(content, str):
        return len(content.encode(errors="replace"))
    if isinstance(content, BinaryContent):
        if content.media_type == wire.PDF:
            return _pages(content.data) * TOKENS_PER_PAGE or LARGEST_CONTEXT
        return TOKENS_PER_IMAGE if content.is_image else len(content.data)
    if isinstance(content, FileUrl | UploadedFile):
        return LARGEST_CONTEXT
    if isinstance(content, list | tuple):
        return sum(size(item) + 4 for item in content)
    return len(json.dumps(content, default=repr))


def _pages(pdf: bytes) -> int:
    """Zero if they cannot be counted."""
    try:
        return len(PdfReader(io.BytesIO(pdf)).pages)
    except Exception:  # A damaged file can raise anything.
        return 0
