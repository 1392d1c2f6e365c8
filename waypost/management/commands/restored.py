from argparse import ArgumentParser
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.db import transaction

from waypost.approvals import roles
from waypost.management.base import WaypostCommand, add_operator_arguments, operator_name
from waypost.runs import conf
from waypost.runs.control import lookup
from waypost.runs.errors import Refused
from waypost.schedules import firing
from waypost.tools.effects import holding, restoring
from waypost.tools.models import Hold

WHY = "the database was restored from a backup."


class Command(WaypostCommand):
    help = (
        "Make a database that was restored from a backup safe to start workers on. Outside writes go on hold, and "
        "each open run treats its further writes as possibly sent already."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        what = parser.add_mutually_exclusive_group(required=True)
        what.add_argument("--taken-at", metavar="TIME", help="when the backup was started, as in 2030-01-31T02:00Z")
        what.add_argument("--caught-up", metavar="RUN", help="this run is past all that was lost: stop doubting it")
        what.add_argument(
            "--trust-once", action="store_true", help="no run will again ask for what was lost: stop doubting once="
        )
        add_operator_arguments(parser)

    def handle(self, *, taken_at: str | None, caught_up: str, user: str | None, reason: str, **options: Any) -> None:
        if options["trust_once"]:
            restoring.trust_identities(actor=operator_name(user, roles.ADMIN), note=reason)
            self.emit({"runs": 0}, lambda: ["A once= action that the ledger does not know goes out as usual."])
            return
        if taken_at is None:
            count = restoring.clear(lookup.run(caught_up), actor=operator_name(user), note=reason)
            self.emit({"runs": count}, lambda: [f"Runs whose further writes go out as usual: {count}."])
            return
        actor, program = operator_name(user, roles.ADMIN), conf.program()
        with transaction.atomic():
            runs = restoring.mark_open_runs(_moment(taken_at), actor=actor)
            schedules = firing.pass_over_due(WHY)
            if not Hold.objects.exists():
                holding.hold(actor=actor, reason=reason or WHY)
        lines = [
            f"Open runs that will check each further write first: {runs}.",
            f"Every run, new ones too, checks each once= action first, until: `{program} restored --trust-once`.",
            f"Schedules whose due ticks were passed over: {schedules}.",
            f"Outside writes are on hold. Start the workers, review the open runs, then: `{program} hold --lift`.",
        ]
        self.emit({"runs": runs, "schedules": schedules}, lambda: lines)


def _moment(text: str) -> datetime:
    with suppress(ValueError):
        if (moment := datetime.fromisoformat(text)).tzinfo and moment.year >= 2000:
            return moment
    raise Refused(f"--taken-at must be a time with its zone, as in 2030-01-31T02:00Z, not {text!r}.")
