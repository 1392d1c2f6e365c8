from argparse import ArgumentParser
from collections.abc import Iterator
from datetime import date
from typing import Any

from waypost.display import text
from waypost.management.base import WaypostCommand
from waypost.runs import tenancy
from waypost.runs.budgets import totals
from waypost.runs.errors import Refused
from waypost.runs.state import tenants


class Command(WaypostCommand):
    help = "Sum what models and paid tools have cost. Days are in UTC, and money in US dollars."

    def add_arguments(self, parser: ArgumentParser) -> None:
        groups = ",".join(totals.GROUPS)
        parser.add_argument("--by", default="agent", metavar="GROUPS", help=f"one or more of {groups} (default: agent)")
        parser.add_argument("--since", metavar="DAY", help="the first day (default: 30 days in all)")
        parser.add_argument("--until", metavar="DAY", help="the last day (default: today)")
        parser.add_argument("--tenant", metavar="NAME", help="only this tenant's")

    def handle(self, *, by: str, since: str | None, until: str | None, tenant: str | None, **options: Any) -> None:
        groups = list(dict.fromkeys(by.replace(",", " ").lower().split()))
        if not groups or not totals.GROUPS.keys() >= set(groups):
            raise Refused(f"--by takes one or more of {', '.join(totals.GROUPS)}, not {by!r:.60}.")
        first, last = totals.period(_day("--since", since), _day("--until", until))
        with tenancy.limited_to([tenants.named(tenant).name] if tenant else None):
            rows = totals.by(groups, first, last)
        report = {
            "since": str(first),
            "until": str(last),
            "rows": list(map(totals.report, rows)),
            "total": totals.report(totals.total(rows)),
        }
        self.emit(report, lambda: _lines(groups, report))


def _day(flag: str, typed: str | None) -> date | None:
    try:
        return date.fromisoformat(typed.strip()) if typed else None
    except ValueError:
        raise Refused(f"{flag} takes a day such as 2030-01-31, not {typed!r:.60}.") from None


def _lines(groups: list[str], report: dict[str, Any]) -> Iterator[str]:
    period = f"from {report['since']} to {report['until']} (UTC)"
    if not report["rows"]:
        yield f"Nothing was charged {period}."
        return
    yield f"Spend in US dollars {period}"
    rows = [
        [row[name] or "(none)" for name in groups] + [row[name] for name in totals.FIGURES] for row in report["rows"]
    ]
    rows.append(["Total", *[""] * (len(groups) - 1), *report["total"].values()])
    yield from text.table([name.upper().replace("_", " ") for name in (*groups, *totals.FIGURES)], rows)
