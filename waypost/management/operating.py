"""What the commands that act on one run share."""

from argparse import ArgumentParser
from collections.abc import Iterable
from typing import Any

from waypost import reports
from waypost.display import text
from waypost.management.base import WaypostCommand, add_operator_arguments, operator_name
from waypost.runs.control import lookup
from waypost.runs.models import Run
from waypost.runs.state import chains


class RunCommand(WaypostCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("run", metavar="RUN", help="its id, or the start of it")
        add_operator_arguments(parser)

    def handle(self, **options: Any) -> None:
        run = lookup.run(options.pop("run"))
        self.act(run, {"actor": operator_name(options["user"]), "note": options["reason"]}, **options)

    def act(self, run: Run, credit: dict[str, Any], **options: Any) -> None:
        raise NotImplementedError

    def report(self, run: Run, more: dict[str, Any] | None = None, lines: Iterable[str] = ()) -> None:
        summary = reports.run_summary(chains.current(Run.objects.get(id=run.id)))
        headline = f"Run {summary['id']} is {text.status_of(summary)}. {summary['explanation']}"
        self.emit(summary | (more or {}), lambda: [headline, *lines])
