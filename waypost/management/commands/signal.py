from argparse import ArgumentParser
from typing import Any

from waypost.json_input import parse_json
from waypost.management.base import WaypostCommand, operator_name
from waypost.runs.control import lookup, signals


class Command(WaypostCommand):
    help = "Send a run a signal. It is kept until a wait_for takes it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("run", metavar="RUN")
        parser.add_argument("name", metavar="NAME")
        parser.add_argument("payload", nargs="?", default="null", metavar="JSON")
        parser.add_argument(
            "--key", metavar="K", help="the same name, key and payload are sent once; another payload is refused"
        )
        parser.add_argument("--as", dest="user", metavar="USER", help="the operator, for the audit trail")

    def handle(self, *, name: str, payload: str, key: str | None, **options: Any) -> None:
        run = lookup.run(options["run"])
        sent = signals.send(
            run, name, parse_json(payload, "The payload"), key=key, actor=operator_name(options["user"])
        )
        line = (
            f"Signal {name} is queued for run {run.id}." if sent else f"Signal {name} was already sent with this key."
        )
        self.emit({"run": str(run.id), "name": name, "sent": sent}, lambda: [line])
