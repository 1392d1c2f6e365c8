from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from waypost import reports
from waypost.display import text
from waypost.management import filtering
from waypost.management.base import WaypostCommand
from waypost.runs import conf
from waypost.runs.errors import Refused
from waypost.runs.models import Run, Status
from waypost.runs.state import chains
from waypost.runs.text import clean


class Command(WaypostCommand):
    help = "List runs, newest first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--status", choices=Status.values)
        parser.add_argument("--agent", metavar="NAME")
        filtering.add_arguments(parser)
        parser.add_argument("--limit", type=int, default=100, metavar="N", help="at most this many (default 100)")

    def handle(self, *, status: str | None, agent: str | None, limit: int, **options: Any) -> None:
        if not 1 <= limit <= 1_000_000:
            raise Refused("--limit must be from 1 to 1000000.")
        chosen = {name: clean(value) for name, value in (("status", status), ("agent", agent)) if value}
        whose = filtering.condition(options, "labels")
        rows = Run.objects.filter(whose, **chosen).select_related("submitted_by").defer("input", "result")
        rows = rows.exclude(status__in=chains.unlisted(status))
        found = list(rows.order_by("-created_at")[: limit + 1])
        summaries = reports.run_summaries(found[:limit])
        self.emit(summaries, lambda: _lines(summaries, bool(chosen or whose)))
        if len(found) > limit:
            self.note(f"These are the newest {limit}. --limit shows more.")


def _lines(runs: list[reports.Report], filtered: bool) -> Iterator[str]:
    if not runs:
        return iter(
            ["No run matches." if filtered else f"There are no runs yet. `{conf.program()} submit` starts one."]
        )
    rows = [(one["id"], one["agent"], text.status_of(one), text.short_time(one["created_at"])) for one in runs]
    header = ("ID", "AGENT", "STATUS", "SUBMITTED (UTC)")
    if any(one["tenant"] for one in runs):
        return text.table((*header, "TENANT"), [(*row, one["tenant"]) for row, one in zip(rows, runs, strict=True)])
    return text.table(header, rows)
