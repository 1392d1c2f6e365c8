from argparse import ArgumentParser
from typing import Any

from waypost.approvals import decisions
from waypost.json_input import parse_json
from waypost.management.deciding import DecidingCommand
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused


class Command(DecidingCommand):
    help = "Approve waiting tool calls."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("ids", nargs="+", metavar="ID")
        super().add_arguments(parser)
        parser.add_argument("--edit", metavar="JSON", help='arguments to change first, such as {"amount": 40}')
        parser.add_argument("--reason", default="", metavar="TEXT", help="a note for the audit trail")

    def handle(self, *, ids: list[str], user: str, edit: str | None, reason: str, **options: Any) -> None:
        changes = None
        if edit is not None:
            changes = parse_json(edit, "--edit")
            if len(ids) > 1 or not isinstance(changes, dict):
                raise Refused('--edit takes one request, and a JSON object of arguments such as {"amount": 40}.')
            # With the code an edit is checked more closely. Without it, the stored schema serves.
            registry.load_if_possible()
        self.decide(ids, user, lambda request, by: decisions.approve(request, by, note=reason, edit=changes))
