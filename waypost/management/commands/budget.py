from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from django.db import transaction

from waypost import reports
from waypost.approvals import roles
from waypost.display import text
from waypost.management.base import WaypostCommand, add_operator_arguments, operator_name
from waypost.runs import budgets
from waypost.runs.budgets import spend
from waypost.runs.control import lookup
from waypost.runs.errors import Refused
from waypost.runs.models import Run


class Command(WaypostCommand):
    help = "Show a run's caps and what it has used, or raise a cap and let it go on."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("run", metavar="RUN", help="its id, or the start of it")
        parser.add_argument(
            "--raise",
            dest="raises",
            action="append",
            default=[],
            metavar="CAP=LIMIT",
            help=f"the new limit, in US dollars, tokens, steps or seconds; the caps are {', '.join(budgets.CAPS)}",
        )
        add_operator_arguments(parser)

    def handle(self, run: str, raises: list[str], user: str | None, reason: str, **_: Any) -> None:
        row = lookup.run(run)
        with transaction.atomic():
            for name, equals, limit in (one.partition("=") for one in raises):
                if not equals:
                    raise Refused(f"--raise takes a cap and its new limit, as in cost_per_run=25, not {name!r}.")
                budgets.raise_cap(row, name, limit, actor=operator_name(user, roles.ADMIN), note=reason)
        row = Run.objects.get(id=row.id)
        summary, caps = reports.run_summary(row), budgets.usage(row)

        def lines() -> Iterator[str]:
            yield f"Run {row.id} is {text.status_of(summary)}. {summary['explanation']}"
            yield ""
            yield from text.table(("CAP", "USED", "RESERVED", "LIMIT", "POLICY", "OF RUN"), [_row(cap) for cap in caps])

        self.emit(summary | {"spend": spend.spend_report(row), "caps": [spend.cap_report(cap) for cap in caps]}, lines)


def _row(cap: budgets.Cap) -> tuple[str, ...]:
    limit = "none" if cap.limit is None else cap.show(cap.limit) + " (raised)" * cap.raised
    reserved = cap.show(cap.reserved) if cap.reserved else ""
    return cap.name, cap.show(cap.used), reserved, limit, cap.policy.name, str(cap.run)[:8]
