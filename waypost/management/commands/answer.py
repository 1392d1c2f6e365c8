from argparse import ArgumentParser
from typing import Any

from waypost.approvals import decisions
from waypost.json_input import parse_json
from waypost.management.deciding import DecidingCommand


class Command(DecidingCommand):
    help = "Answer a question that an agent asked."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("id", metavar="ID")
        parser.add_argument("answer", metavar="JSON")
        super().add_arguments(parser)

    def handle(self, **options: Any) -> None:
        value = parse_json(options["answer"], "The answer")
        self.decide([options["id"]], options["user"], lambda request, by: decisions.answer(request, by, value))
