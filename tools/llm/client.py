"""Sends requests. One event loop per process carries them all, so that they share clients and connections."""

import asyncio
import json
import os
import re
import threading
from collections.abc import AsyncIterator
from contextvars import Context, ContextVar
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache, lru_cache
from typing import Any

os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")

import httpx2
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.usage import RequestUsage

from waypost.tools.llm import catalog, failures
from waypost.tools.llm.catalog import Entry
from waypost.tools.llm.words import Words
from waypost.tools.models.language_model import VENDOR_ADDRESSES

CONNECT_SECONDS = 10.0
NO_KEY = "no-key"
ANTHROPIC_VERSION = "2023-06-01"
# Of a scripted answer, so many come one by one.
SCRIPTED_WORDS = 50
END_MARK = re.compile(rb"[\r\n]data: ?\[DONE\]")

_lock = threading.Lock()


@dataclass
class Request:
    messages: list[ModelMessage]
    parameters: ModelRequestParameters = field(default_factory=ModelRequestParameters)
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def extra_body(self) -> dict[str, Any]:
        return dict(self.settings.get("extra_body") or {})


class _Events(httpx2.AsyncByteStream):
    """Notices the mark that ends a stream of Chat Completions, which OpenAI's client keeps to itself."""

    def __init__(self, parts: Any) -> None:
        self._parts, self._tail, self.has_ended = parts, b"", False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for part in self._parts:
            self._tail = self._tail[-16:] + part
            self.has_ended |= bool(END_MARK.search(self._tail))
            yield part

    async def aclose(self) -> None:
        await self._parts.aclose()


# Those of the request that this task has made.
_events: ContextVar[_Events | None] = ContextVar("waypost_model_events", default=None)


class _Http(httpx2.AsyncClient):
    """Mends the replies that the vendors' clients would misread."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        if response.status_code != 200:
            return response
        if "event-stream" in response.headers.get("content-type", ""):
            response.stream = events = _Events(response.stream)
            _events.set(events)
            return response
        await response.aread()
        try:
            body = response.json()
        except ValueError:
            return response
        if error := failures.error_inside(body):
            return _rewritten(response, *error)
        match body:
            case {"choices": [{"message": dict()} as choice, *_]} if options.get("stream"):
                return _rewritten(response, 200, _as_one_event(body, choice), "text/event-stream")
            case {"choices": [{"finish_reason": ""} as choice, *_]}:
                choice["finish_reason"] = None
                return _rewritten(response, 200, body)
        return response


def _as_one_event(body: dict[str, Any], choice: dict[str, Any]) -> bytes:
    """For a server that was asked for a stream, and has answered in one piece."""
    calls = [call | {"index": index} for index, call in enumerate(choice["message"].get("tool_calls") or ())]
    whole = {"delta": choice["message"] | {"tool_calls": calls}, "finish_reason": choice.get("finish_reason") or "stop"}
    return f"data: {json.dumps(body | {'choices': [choice | whole]})}\n\n".encode()


def _rewritten(response: httpx2.Response, status: int, body: Any, kind: str = "application/json") -> httpx2.Response:
    headers = {name: text for name, text in response.headers.items() if not name.startswith(("content-", "transfer-"))}
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers["content-type"] = kind
    return httpx2.Response(status, headers=headers, content=content, request=response.request)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """Not that of `new_event_loop`, nor in this context: either would tie it to the run that came first."""
    loop = asyncio.SelectorEventLoop()
    Context().run(threading.Thread(target=loop.run_forever, name="model calls", daemon=True).start)
    return loop


@cache
def _http() -> httpx2.AsyncClient:
    return _Http(limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20))


def connect(entry: Entry) -> Model:
    """The first one for a provider imports its library, so this belongs outside a call's timeout."""
    row = entry.row
    if catalog.stand_in:
        return catalog.stand_in.connect(row.name)
    with _lock:
        _loop()
        return _model(row.provider, row.model_id, row.address or None, entry.key or NO_KEY, row.is_at_vendor)


@lru_cache(maxsize=64)
def _model(api: str, model_id: str, address: str | None, key: str, at_vendor: bool) -> Model:
    # The libraries' own retries would be calls that no budget has seen.
    options: dict[str, Any] = {"api_key": key, "max_retries": 0, "http_client": _http()}
    if api == "anthropic":
        return _anthropic(model_id, address, options, at_vendor)
    return _openai(api, model_id, address, options, at_vendor)


def _custom_headers(variable: str, omit: Any, own: dict[str, str]) -> dict[str, Any]:
    """Takes back the headers that a vendor's client reads from the environment and sends to any address."""
    names = (line.partition(":")[0].strip() for line in os.environ.get(variable, "").split("\n") if ":" in line)
    return {name: own.get(name.lower(), omit) for name in names}


def _anthropic(model_id: str, address: str | None, options: dict[str, Any], at_vendor: bool) -> Model:
    from anthropic import AsyncAnthropic, omit
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    if not at_vendor:
        own = {"x-api-key": options["api_key"], "anthropic-version": ANTHROPIC_VERSION}
        options["default_headers"] = _custom_headers("ANTHROPIC_CUSTOM_HEADERS", omit, own)
    client = AsyncAnthropic(base_url=address or VENDOR_ADDRESSES["anthropic"], **options)
    _ = client.beta.messages  # Imported on first use.
    return AnthropicModel(model_id, provider=AnthropicProvider(anthropic_client=client))


def _openai(api: str, model_id: str, address: str | None, options: dict[str, Any], at_vendor: bool) -> Model:
    from openai import AsyncOpenAI, omit
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.ollama import OllamaProvider
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider
    from pydantic_ai.providers.vllm import VLLMProvider

    if not at_vendor:
        custom = _custom_headers("OPENAI_CUSTOM_HEADERS", omit, {"authorization": f"Bearer {options['api_key']}"})
        options["default_headers"] = custom | {"OpenAI-Organization": omit, "OpenAI-Project": omit}
    client = AsyncOpenAI(base_url=address or VENDOR_ADDRESSES["openai"], **options)
    # Every server that imitates OpenAI has Chat Completions, and few have Responses.
    if api == "openai-responses" or (api == "openai" and address is None):
        _ = client.responses
        return OpenAIResponsesModel(model_id, provider=OpenAIProvider(openai_client=client))
    _ = client.chat.completions
    # Some servers send the totals so far with every chunk, and their sum would be charged.
    counting: Any = {"openai_chat_streaming_repeats_usage_totals": True}
    if api == "openai-compatible":
        profile: Any = counting | {
            "supports_json_schema_output": True,
            "native_output_requires_schema_in_instructions": True,
            "openai_chat_supports_max_completion_tokens": False,
        }
        return OpenAIChatModel(model_id, provider=OpenAICompatibleProvider(api, openai_client=client, profile=profile))
    provider: Any = {"ollama": OllamaProvider, "vllm": VLLMProvider}.get(api, OpenAIProvider)
    return OpenAIChatModel(model_id, provider=provider(openai_client=client), profile=counting)


def send(
    model: Model, request: Request, max_tokens: int, timeout: timedelta, words: Words | None = None
) -> ModelResponse:
    """The timeout covers the whole exchange, however slowly the bytes trickle in, and closes the connection."""
    if catalog.stand_in:
        response = catalog.stand_in.send(model, request, max_tokens)
        if words:
            for word in re.findall(r"\s*\S+", response.text or "")[:SCRIPTED_WORDS]:
                words.say(word)
        return response
    seconds = timeout.total_seconds()
    phases = httpx2.Timeout(seconds + 1, connect=min(CONNECT_SECONDS, seconds / 2))
    settings: Any = request.settings | {"max_tokens": max_tokens, "timeout": phases}
    settings.pop("max_retries", None)

    options: Any = {"model_settings": settings, "model_request_parameters": request.parameters}

    async def exchange() -> ModelResponse:
        async with asyncio.timeout(seconds):
            if words is None:
                return await model_request(model, request.messages, **options)
            async with model_request_stream(model, request.messages, **options) as stream:
                async for event in stream:
                    words.hear(event)
                return _as_far_as_it_came(stream.get())

    answer = asyncio.run_coroutine_threadsafe(exchange(), _loop())
    try:
        if words:
            words.relay(answer)
        return answer.result()
    finally:
        answer.cancel()  # A worker that has lost the run stops paying for its answer.


def _as_far_as_it_came(response: ModelResponse) -> ModelResponse:
    """A stream may just stop. pydantic-ai then supplies a finish reason, and the counts are those of its start."""
    if response.provider_url is None:  # A model in this process has no connection to lose.
        return response
    if (events := _events.get()) and events.has_ended:
        return response
    if (response.provider_details or {}).get("finish_reason") or response.finish_reason not in (None, "stop"):
        return response
    return replace(response, finish_reason=None, state="incomplete", usage=RequestUsage(unmeasured_requests=1))
