"""What a request can cost at most, and what its answer did cost. What has no known price is refused."""

import time
from copy import copy
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from typing import Any

from genai_prices import Usage
from pydantic_ai.messages import ModelResponse

from waypost.runs.errors import UsageError
from waypost.tools.llm import sizes
from waypost.tools.llm.catalog import Entry
from waypost.tools.llm.client import Request

# The provider's own tools: those billed as tokens alone, and those with a fee, by its unit in genai-prices.
TOKENS_ONLY = {"web_fetch", "tool_search", "memory", "computer"}
FEE_UNITS = {"web_search": "web_searches", "file_search": "storage_searches"}
MOST_SEARCHES = 20
NO_SURCHARGE = {None, "auto", "default", "flex", "standard", "standard_only", "on_demand"}
# Anthropic's, which genai-prices does not know.
US_ONLY_FACTOR = Decimal("1.1")
# These have another model answer, add answers or fees, or go on working after the request has ended.
UNPRICED_SETTINGS = ("openai_background", "openai_reasoning_deadline", "anthropic_container")
UNPRICED_IN_BODY = {
    *("model", "models", "fallbacks", "n", "best_of", "background", "plugins", "web_search_options", "modalities"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "max_tool_calls", "messages", "input", "prompt"),
    *("search_parameters", "container"),
}


@dataclass
class WorstCase:
    entry: Entry
    request: Request
    max_tokens: int
    tokens: int
    cost: Decimal


def worst_case(entry: Entry, request: Request, max_tokens: int | None) -> WorstCase:
    """Raises UsageError if the request could be billed for something that has no known price."""
    most_in = sizes.most_tokens(request, entry.context_size, published=not entry.row.context_size)
    max_tokens = max_tokens or entry.max_tokens
    # The part of a prediction that the model discards is billed as output.
    most_out = max_tokens + (sizes.size(predicted) if (predicted := _option(request, "prediction")) else 0)
    if entry.is_free:
        return WorstCase(entry, request, max_tokens, most_in + most_out, Decimal(0))
    if unpriced := _unpriced(entry, request):
        raise UsageError(
            f"With {unpriced}, the model {entry.row.name} ({entry.row.spec}) would be billed at a price that Waypost "
            "does not know, so no budget could hold it. Leave that out, or make the request in a tool with cost="
        )
    request, searches = _with_search_limit(entry, request)
    # Input that the provider writes to its cache can cost more than plain input.
    caching = [(), ("cache_write_tokens",)]
    if request.parameters.cache or any("cache" in name for name in request.settings):
        caching.append(("cache_write_tokens", "cache_write_1h_tokens"))
    terms = _terms(request)
    # Where a request names no tier, the account's own setting decides.
    tiers = [terms] + [terms | {"service_tier": "priority"}] * (terms.get("service_tier", "auto") == "auto")

    def dearest(taken: int) -> Decimal:
        counts = {"input_tokens": taken, "output_tokens": most_out, **searches}
        usages = (Usage(**counts, **dict.fromkeys(kind, taken)) for kind in caching)
        return max(_cost(entry, usage, tier) for usage in usages for tier in tiers)

    if entry.row.input_price is not None:
        return WorstCase(entry, request, max_tokens, most_in + most_out, dearest(most_in))
    taken = _rounded_up(most_in)
    alike = repr((entry.listing, entry.row.model_id, taken, most_out, searches, caching, terms))
    known = _worst_costs(int(time.time() // 60))
    cost = known.get(alike) or known.setdefault(alike, dearest(taken))
    return WorstCase(entry, request, max_tokens, most_in + most_out, cost)


@lru_cache(maxsize=1)
def _worst_costs(minute: int) -> dict[str, Decimal]:
    """Published prices are slow to apply, so like requests share the result. Some change with the time of day."""
    return {}


def _rounded_up(tokens: int) -> int:
    """By at most 3%, and not past a full thousand, where a dearer tier may begin."""
    return min(tokens + -tokens % step for step in (1 << max(tokens.bit_length() - 6, 0), 1000))


def spent(case: WorstCase, response: ModelResponse) -> dict[str, Any]:
    """Fields of the charge. Empty if the provider gave no count, or one that cannot be right."""
    usage: Any = copy(response.usage)
    if usage.unmeasured_requests or not (0 < usage.input_tokens < 10**9 and 0 <= usage.output_tokens < 10**9):
        return {}
    if searches := sum(call.tool_name == "file_search" for call, _ in response.native_tool_calls):
        usage.storage_searches = searches
    reported = {name: value for name, value in (response.provider_details or {}).items() if isinstance(value, str)}
    try:
        cost = _cost(case.entry, usage, _terms(case.request) | reported)
    except ValueError:
        return {}
    return {"cost": cost, "input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}


def _cost(entry: Entry, usage: Any, terms: dict[str, str]) -> Decimal:
    return entry.cost(usage, terms) * (US_ONLY_FACTOR if terms.get("inference_geo") == "us" else 1)


def _option(request: Request, name: str) -> Any:
    """In the order in which the clients let them override each other."""
    if not request.settings:
        return None
    places = [(request.extra_body, name)] + [
        (request.settings, f"{own}{name}") for own in ("openai_", "anthropic_", "")
    ]
    return next((place[key] for place, key in places if place.get(key)), None)


def _terms(request: Request) -> dict[str, str]:
    """What a price depends on besides the counts."""
    return {
        name: str(value) for name in ("service_tier", "speed", "inference_geo") if (value := _option(request, name))
    }


def _unpriced(entry: Entry, request: Request) -> str:
    found = [f"the setting {name}" for name in UNPRICED_SETTINGS if request.settings.get(name)]
    found += [f"{name} in extra_body" for name in request.extra_body if name in UNPRICED_IN_BODY]
    for name, value in _terms(request).items():
        plain = Usage(input_tokens=1000, output_tokens=1000)
        if name == "inference_geo":
            found += [f"{name}={value}"] * (value not in ("us", "global"))
        elif value not in NO_SURCHARGE and entry.cost(plain, {name: value}) == entry.cost(plain):
            found.append(f"{name}={value}")
    for tool in request.parameters.native_tools:
        unit = FEE_UNITS.get(tool.kind)
        if tool.kind not in TOKENS_ONLY and not (unit and entry.cost(Usage(**{unit: 1})) > entry.cost(Usage())):
            found.append(type(tool).__name__)
    return found[0] if found else ""


def _with_search_limit(entry: Entry, request: Request) -> tuple[Request, dict[str, int]]:
    """The request with a limit on searches, which have a fee each, and that limit by unit."""
    tools: list[Any] = request.parameters.native_tools
    most = {FEE_UNITS[one.kind]: getattr(one, "max_uses", 0) or MOST_SEARCHES for one in tools if one.kind in FEE_UNITS}
    if not most:
        return request, {}
    if entry.row.vendor == "anthropic":
        tools = [replace(one, max_uses=most["web_searches"]) if one.kind == "web_search" else one for one in tools]
        return replace(request, parameters=replace(request.parameters, native_tools=tools)), most
    body = request.extra_body | {"max_tool_calls": min(most.values())}
    return replace(request, settings=request.settings | {"extra_body": body}), most
