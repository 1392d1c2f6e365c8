"""Finds what a model's name stands for, and what it costs."""

import os
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, Protocol

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, transaction

from waypost.runs import conf
from waypost.runs.database import prepared
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.runs.models import Reason, Wait
from waypost.runs.state import waits
from waypost.runs.text import clean
from waypost.tools.llm.values import ModelInfo
from waypost.tools.models import LanguageModel, Provider
from waypost.tools.models.language_model import KEY_VARIABLE, holds_credentials, is_address

DEFAULT = "default"
# Of the waits of calls that a change to some model might set free.
TOPIC = "models"
USUAL_MAX_TOKENS = 8192
ASSUMED_CONTEXT_SIZE = 32_768
MILLION = 1_000_000
WITH_SERVICE = f"""
SELECT {prepared.columns(LanguageModel)}, (SELECT name FROM waypost_provider WHERE id = service_id), model::text
FROM waypost_languagemodel AS model"""
NAMED = f"SELECT * FROM waypost_languagemodel WHERE name = {prepared.any_of('%(models)s', 'text')}"
UNCHANGED = f"{prepared.as_text(NAMED)} = %(models_seen)s"


class StandIn(Protocol):
    """Answers for every model, also one that has no row. It needs no address and no key."""

    def row(self, name: str) -> LanguageModel: ...
    def connect(self, name: str) -> Any: ...
    def send(self, model: Any, request: Any, max_tokens: int) -> Any: ...


# A Sandbox's scripted model.
stand_in: StandIn | None = None


def from_environment() -> LanguageModel | None:
    """An unsaved `default`, which stands until an admin adds a row of that name."""
    if not settings.WAYPOST_MODEL:
        return None
    provider, model_id = split(settings.WAYPOST_MODEL, "WAYPOST_MODEL")
    return LanguageModel(name=DEFAULT, provider=provider, model_id=model_id)


def providers_in_use() -> set[str]:
    """The names of those that a model or a loaded tool calls."""
    models: list[LanguageModel | None] = list(LanguageModel.objects.select_related("service"))
    with suppress(Refused):
        models.append(from_environment())
    of_tools = {getattr(tool, "provider", None) for tool in registry.everything("tool")}
    return {model.service_name for model in models if model} | {name for name in of_tools if name}


def split(spec: str, source: str) -> tuple[str, str]:
    provider, _, model_id = spec.partition(":")
    if provider not in LanguageModel.Api.values or not model_id:
        raise Refused(
            f"{source} must look like openai:gpt-5-mini, not {spec!r}. "
            f"The providers are: {', '.join(LanguageModel.Api.values)}."
        )
    return provider, model_id


def named(name: str) -> LanguageModel:
    row = _row("name = %s", clean(name))
    if stand_in and not row:
        return stand_in.row(name)
    if found := row or (from_environment() if name == DEFAULT else None):
        return found
    known = ", ".join(LanguageModel.objects.values_list("name", flat=True))
    how = "Set WAYPOST_MODEL for the workers, or an admin can add it" if name == DEFAULT else "An admin can add it"
    raise Refused(
        f"There is no model named {name!r}{f' (there is: {known})' if known else ''}. "
        f"{how}: `{conf.program()} models {name} model=PROVIDER:MODEL`."
    )


def with_fallbacks(name: str) -> list[LanguageModel]:
    chain = [named(name)]
    while (id := chain[-1].fallback_id) and all(one.id != id for one in chain) and (row := _row("id = %s", id)):
        chain.append(row)
    return chain


def as_seen(rows: list[LanguageModel]) -> dict[str, Any]:
    """The values for UNCHANGED. A model that comes from the environment has no row until an admin adds one."""
    stored = sorted((row.id, vars(row)["as_text"]) for row in rows if "as_text" in vars(row))
    return {"models": [row.name for row in rows], "models_seen": "".join(text for _, text in stored)}


def _row(condition: str, value: object) -> LanguageModel | None:
    for *fields, service, as_text in prepared.rows(f"{WITH_SERVICE} WHERE {condition}", [value]):
        row = prepared.instance(LanguageModel, fields)
        vars(row)["as_text"] = as_text
        if row.service_id:
            row.service = Provider.from_db(DEFAULT_DB_ALIAS, ["id", "name"], [row.service_id, service])
        return row
    return None


@dataclass
class Entry:
    """A model's row, completed from the published figures. Using it takes no query."""

    row: LanguageModel
    service: str
    # What genai-prices knows of it, as keyword arguments of `calc_price`; None if nothing.
    listing: dict[str, Any] | None
    context_size: int | None

    @classmethod
    def of(cls, row: LanguageModel) -> "Entry":
        is_complete = row.context_size and row.input_price is not None
        listing, context_size = (None, None) if is_complete else _published(row.address, row.vendor, row.model_id)
        return cls(row, row.service_name, listing, row.context_size or context_size)

    @property
    def max_tokens(self) -> int:
        return self.row.max_tokens or max(min(USUAL_MAX_TOKENS, (self.context_size or ASSUMED_CONTEXT_SIZE) // 4), 1)

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(self.row.name, self.row.spec, self.context_size or ASSUMED_CONTEXT_SIZE, self.max_tokens)

    @property
    def key(self) -> str:
        return os.environ.get(self.row.key_variable, "").strip()

    @property
    def has_price(self) -> bool:
        return self.row.input_price is not None or self.listing is not None

    @property
    def is_free(self) -> bool:
        return self.row.input_price == self.row.output_price == 0

    def problem(self) -> str:
        """Why this worker cannot call it; empty if it can."""
        row, vendors_own = self.row, self.row.vendor in ("openai", "anthropic")
        if not self.has_price:
            return (
                f"The model {row.name} ({row.spec}) has no known price, so no budget could hold it. An admin can give "
                f"it one, per million tokens: `{conf.program()} models {row.name} input_price=0 output_price=0`."
            )
        if stand_in:
            return ""
        if holds_credentials(row.address):
            return (
                f"The address of the model {row.name} holds a password or key. An admin must give it without, and name "
                f"the key's variable: `{conf.program()} models {row.name} base_url=URL api_key_env=NAME`."
            )
        if not (is_address(row.address) if row.address else vendors_own):
            return (
                f"The model {row.name} ({row.spec}) has no valid address. "
                f"An admin can give it one: `{conf.program()} models {row.name} base_url=URL`."
            )
        if row.api_key_env and not KEY_VARIABLE.fullmatch(row.api_key_env):
            return f"The model {row.name} names a variable that is not for a provider's key. An admin must correct it."
        if not self.key and (row.api_key_env or not row.address):
            return (
                f"The model {row.name} needs its key in {row.key_variable}, which is not set. "
                "An operator must restart the workers with it, and resume."
            )
        if not (self.key.isascii() and self.key.isprintable()):
            return f"{row.key_variable} holds characters that no key has. An operator must correct it, and resume."
        return ""

    def cost(self, usage: Any, terms: dict[str, str] | None = None) -> Decimal:
        """`usage` has the counts of pydantic-ai's RequestUsage. `terms` are such as the service tier."""
        if (price := self.row.input_price) is not None:
            return ((usage.input_tokens or 0) * price + (usage.output_tokens or 0) * self.row.output_price) / MILLION
        from genai_prices import calc_price

        return calc_price(usage, self.row.model_id, price_context=terms, **self.listing or {}).total_price

    def prices_per_million(self) -> tuple[Decimal, Decimal] | None:
        """Of input and of output, in a short request."""
        from genai_prices import Usage

        if not self.has_price:
            return None
        taken, given = (self.cost(Usage(input_tokens=count, output_tokens=1 - count)) for count in (1, 0))
        return taken * MILLION, given * MILLION


@lru_cache(maxsize=256)
def _published(address: str, vendor: str, model_id: str) -> tuple[dict[str, Any] | None, int | None]:
    from genai_prices import Usage, calc_price

    listings: list[dict[str, Any]] = [{"provider_api_url": address}] if address else []
    # A proxy bills what its vendor does. A server of one's own has no list price, whatever it calls its model.
    listings += [{"provider_id": vendor}] if vendor in ("openai", "anthropic") else []
    for listing in listings:
        try:
            found = calc_price(Usage(input_tokens=1000, output_tokens=1000), model_id, **listing)
        except LookupError:
            continue
        return listing if found.total_price else None, found.model.context_window
    return None, None


def model_changed(**_: Any) -> None:
    """Calls that a missing or unusable model blocked try again, and so do those that waited for its old service."""
    with transaction.atomic():
        waits.schedule(Wait.objects.filter(reason=Reason.ERROR, topic=TOPIC))
        waits.schedule(Wait.objects.filter(reason__in=(Reason.ERROR, Reason.PROVIDER), data__has_key="model"))
