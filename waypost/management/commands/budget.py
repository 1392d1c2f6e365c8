from argparse import ArgumentParser
from typing import Any

from django.db import transaction

from waypost.approvals import roles
from waypost.display import text
from waypost.management.base import operator_name
from waypost.management.operating import RunCommand
from waypost.runs import budgets
from waypost.runs.budgets import spend
from waypost.runs.control import lookup
from waypost.runs.errors import Refused
from waypost.runs.state import chains


class Command(RunCommand):
    help = "Show a run's caps and what it has used, or raise a cap and let it go on."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--raise",
            dest="raises",
            action="append",
            default=[],
            metavar="CAP=LIMIT",
            help=f"the new limit, in US dollars, tokens, steps or seconds; the caps are {', '.join(budgets.CAPS)}",
        )

    def handle(self, **options: Any) -> None:
        run = chains.current(lookup.run(options["run"]))
        with transaction.atomic():
            for name, equals, limit in (one.partition("=") for one in options["raises"]):
                if not equals:
                    raise Refused(f"--raise takes a cap and its new limit, as in cost_per_run=25, not {name!r}.")
                actor = operator_name(options["user"], roles.ADMIN)
                budgets.raise_cap(run, name, limit, actor=actor, note=options["reason"])
        run.refresh_from_db()
        caps = budgets.usage(run)
        table = text.table(("CAP", "USED", "RESERVED", "LIMIT", "POLICY", "OF RUN"), [_row(cap) for cap in caps])
        self.report(run, {"spend": spend.spend_report(run), "caps": list(map(spend.cap_report, caps))}, ["", *table])


def _row(cap: budgets.Cap) -> tuple[str, ...]:
    limit = "none" if cap.limit is None else cap.show(cap.limit) + " (raised)" * cap.raised
    reserved = cap.show(cap.reserved) if cap.reserved else ""
    return cap.name, cap.show(cap.used), reserved, limit, cap.policy.name, str(cap.run)[:8]
