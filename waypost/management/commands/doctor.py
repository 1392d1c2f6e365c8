import sys
from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from waypost.display import text
from waypost.management.base import WaypostCommand
from waypost.runs.errors import Refused


class Command(WaypostCommand):
    help = "Check the database, Redis, the workers and the journal. Exits 1 if a check fails."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--timeout", type=float, default=15, metavar="SECONDS", help="for the probe run (default 15)"
        )
        parser.add_argument("--all", action="store_true", help="compare the history of every run, however old")

    def handle(self, **options: Any) -> None:
        from waypost.checks import health

        if not 0 < options["timeout"] <= 600:
            raise Refused("--timeout must be more than 0 and at most 600 seconds.")
        results = list(health.examine(probe_seconds=options["timeout"], every_run=options["all"]))
        ok = all(result.status == "ok" for result in results)
        rows = [(one.name, one.status.replace("failed", "FAILED"), one.detail) for one in results]
        self.emit(
            {"ok": ok, "checks": [asdict(result) for result in results]},
            lambda: text.table(("CHECK", "STATUS", "DETAIL"), rows),
        )
        if not ok:
            sys.exit(1)
