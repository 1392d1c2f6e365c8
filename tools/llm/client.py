"""Sends requests. One event loop per process carries them all, so that they share clients and connections."""

import asyncio
import os
import threading
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache, lru_cache
from typing import Any

os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")

import httpx2
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters

from waypost.tools.llm.catalog import Entry

CONNECT_SECONDS = 10.0
NO_KEY = "no-key"

_lock = threading.Lock()


@dataclass
class Request:
    messages: list[ModelMessage]
    parameters: ModelRequestParameters = field(default_factory=ModelRequestParameters)
    settings: dict[str, Any] = field(default_factory=dict)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="model calls", daemon=True).start()
    return loop


@cache
def _http() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20))


def connect(entry: Entry) -> Model:
    """The first one for a provider imports its library, so this belongs outside a call's timeout."""
    row = entry.row
    with _lock:
        _loop()
        return _model(row.provider, row.model_id, row.address or None, entry.key or NO_KEY)


@lru_cache(maxsize=64)
def _model(api: str, model_id: str, address: str | None, key: str) -> Model:
    # The libraries' own retries would be calls that no budget has seen.
    options: dict[str, Any] = {"api_key": key, "max_retries": 0, "http_client": _http()}
    return _anthropic(model_id, address, options) if api == "anthropic" else _openai(api, model_id, address, options)


def _anthropic(model_id: str, address: str | None, options: dict[str, Any]) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(base_url=address or "https://api.anthropic.com", **options)
    _ = client.beta.messages  # Imported on first use.
    return AnthropicModel(model_id, provider=AnthropicProvider(anthropic_client=client))


def _openai(api: str, model_id: str, address: str | None, options: dict[str, Any]) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.ollama import OllamaProvider
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider
    from pydantic_ai.providers.vllm import VLLMProvider

    client = AsyncOpenAI(base_url=address or "https://api.openai.com/v1", **options)
    # Every server that imitates OpenAI has Chat Completions, and few have Responses.
    if api == "openai-responses" or (api == "openai" and address is None):
        _ = client.responses
        return OpenAIResponsesModel(model_id, provider=OpenAIProvider(openai_client=client))
    _ = client.chat.completions
    if api == "openai-compatible":
        profile: Any = {
            "supports_json_schema_output": True,
            "native_output_requires_schema_in_instructions": True,
            "openai_chat_supports_max_completion_tokens": False,
        }
        return OpenAIChatModel(model_id, provider=OpenAICompatibleProvider(api, openai_client=client, profile=profile))
    provider: Any = {"ollama": OllamaProvider, "vllm": VLLMProvider}.get(api, OpenAIProvider)
    return OpenAIChatModel(model_id, provider=provider(openai_client=client))


def send(model: Model, request: Request, max_tokens: int, timeout: timedelta) -> ModelResponse:
    """The timeout covers the whole exchange, however slowly the bytes trickle in, and closes the connection."""
    seconds = timeout.total_seconds()
    phases = httpx2.Timeout(seconds + 1, connect=min(CONNECT_SECONDS, seconds / 2))
    settings: Any = request.settings | {"max_tokens": max_tokens, "timeout": phases}

    async def exchange() -> ModelResponse:
        async with asyncio.timeout(seconds):
            return await model_request(
                model, request.messages, model_settings=settings, model_request_parameters=request.parameters
            )

    return asyncio.run_coroutine_threadsafe(exchange(), _loop()).result()
