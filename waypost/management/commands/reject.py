from argparse import ArgumentParser
from typing import Any

from waypost.approvals import decisions
from waypost.management.deciding import DecidingCommand


class Command(DecidingCommand):
    help = "Reject waiting tool calls, or decline questions."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("ids", nargs="+", metavar="ID")
        super().add_arguments(parser)
        parser.add_argument("--reason", required=True, metavar="TEXT", help="why; the agent is told")

    def handle(self, *, ids: list[str], user: str, reason: str, **options: Any) -> None:
        self.decide(ids, user, lambda request, by: decisions.reject(request, by, reason))
