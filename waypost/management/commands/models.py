from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.db import transaction

from waypost import reports
from waypost.approvals import roles
from waypost.display import text
from waypost.management import editing
from waypost.management.base import WaypostCommand, add_operator_arguments, operator_name
from waypost.runs import conf
from waypost.runs.budgets import caps
from waypost.runs.errors import Refused
from waypost.tools.llm import catalog
from waypost.tools.models import LanguageModel
from waypost.tools.providers import health

PRICES = ("input_price", "output_price")
FIELDS = (
    "model",
    "base_url",
    "api_key_env",
    "context_size",
    "max_tokens",
    *PRICES,
    "fallback",
    "service",
    "transcripts",
)
SWITCH = {"on": True, "true": True, "yes": True, "1": True, "off": False, "false": False, "no": False, "0": False}


class Command(WaypostCommand):
    help = "List the models that agents can name, or add or change one."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", nargs="?", metavar="NAME", help="such as default")
        parser.add_argument("changes", nargs="*", metavar="field=value", help=f"of {', '.join(FIELDS)}; empty clears")
        add_operator_arguments(parser)

    @transaction.atomic
    def handle(self, name: str | None, changes: list[str], user: str | None, reason: str, **_: Any) -> None:
        if name and changes:
            self._change(name, editing.parse(changes, FIELDS), operator_name(user, roles.ADMIN), reason)
        rows = [catalog.named(name)] if name else list(LanguageModel.objects.all())
        if not name and all(row.name != catalog.DEFAULT for row in rows) and (default := catalog.from_environment()):
            rows.insert(0, default)
        found = [_report(catalog.Entry.of(row)) for row in rows]
        self.emit(found, lambda: _lines(found))

    def _change(self, name: str, values: dict[str, Any], actor: str, note: str) -> None:
        row = LanguageModel(name=name)
        with suppress(Refused):
            row = catalog.named(name)
        if not row.model_id and "model" not in values:
            raise Refused(f"There is no model named {name!r} yet. To add it, give model=PROVIDER:MODEL.")
        if "model" in values:
            provider, model_id = catalog.split(values.pop("model"), "model=")
            if (provider, model_id) != (row.provider, row.model_id):
                # Figures of the old model, a price of zero above all, must not pass to the new one unasked.
                values = dict.fromkeys((*PRICES, "context_size"), "") | values
                values = dict.fromkeys(("base_url", "api_key_env") * (provider != row.provider), "") | values
            values |= {"provider": provider, "model_id": model_id}
        if fallback := values.get("fallback"):
            values["fallback"] = other = catalog.named(fallback)
            if other.pk is None:
                raise Refused(f"{fallback} is only set in the environment. A fallback must be a stored model.")
        if service := values.get("service"):
            values["service"] = health.named(service)
        if (switch := values.get("transcripts")) is not None:
            if switch.lower() not in SWITCH:
                raise Refused(f"transcripts= takes on or off, not {switch!r:.40}.")
            values["transcripts"] = SWITCH[switch.lower()]
        editing.save(row, values, actor=actor, note=note)


def _report(entry: catalog.Entry) -> reports.Report:
    row, prices = entry.row, entry.prices_per_million()
    return {
        "name": row.name,
        "model": row.spec,
        "base_url": row.base_url or None,
        "api_key_env": row.key_variable or None,
        "context_size": entry.context_size,
        "max_tokens": entry.max_tokens,
        "input_price": caps.plain(prices[0]) if prices else None,
        "output_price": caps.plain(prices[1]) if prices else None,
        "fallback": row.fallback.name if row.fallback else None,
        "service": entry.service,
        "transcripts": row.transcripts,
        "problem": entry.problem() or None,
    }


def _lines(found: list[reports.Report]) -> Iterator[str]:
    if not found:
        command = f"`{conf.program()} models default model=PROVIDER:MODEL`"
        yield f"There is no model yet. Set WAYPOST_MODEL, or add one: {command}."
        return
    columns = ("name", "model", "service", "context_size", *PRICES, "fallback")
    header = ("NAME", "MODEL", "SERVICE", "CONTEXT", "$/M IN", "$/M OUT", "FALLBACK")
    yield from text.table(header, [[one[column] for column in columns] for one in found])
    yield from (f"The model {one['name']} keeps no transcripts." for one in found if not one["transcripts"])
    yield from (one["problem"] for one in found if one["problem"])
