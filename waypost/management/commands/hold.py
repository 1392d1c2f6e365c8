from argparse import ArgumentParser
from typing import Any

from waypost import reports
from waypost.approvals import roles
from waypost.management.base import WaypostCommand, add_operator_arguments, operator_name
from waypost.runs.errors import Refused
from waypost.tools.effects import holding
from waypost.tools.models import Hold


class Command(WaypostCommand):
    help = "Hold all outside writes, or let them go again. Steps, reads and look-ups go on."

    def add_arguments(self, parser: ArgumentParser) -> None:
        other = parser.add_mutually_exclusive_group()
        other.add_argument("--lift", action="store_true", help="let the writes go")
        other.add_argument("--status", action="store_true", help="only say whether they are held")
        add_operator_arguments(parser)

    def handle(self, *, lift: bool, status: bool, user: str | None, reason: str, **options: Any) -> None:
        if lift:
            holding.release(actor=operator_name(user, roles.ADMIN), reason=reason)
        elif not status:
            if not reason.strip():
                raise Refused("Say why, with --reason. Every run that is held shows it.")
            holding.hold(actor=operator_name(user, roles.ADMIN), reason=reason)
        if held := Hold.objects.first():
            report = {"held": True, "by": held.actor, "reason": held.reason, "since": reports.moment(held.since)}
            self.emit(report, lambda: [f"Outside writes are on hold, by {held.actor}: {held.reason}"])
        else:
            self.emit({"held": False, "by": None, "reason": None, "since": None}, lambda: ["Outside writes go out."])
