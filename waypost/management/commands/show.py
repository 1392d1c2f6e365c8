import json
from argparse import ArgumentParser
from typing import Any

from waypost import reports
from waypost.display import forks, text
from waypost.management.base import WaypostCommand
from waypost.runs.control import lookup
from waypost.runs.state import chains


class Command(WaypostCommand):
    help = "Show a run: where it is and why, with its steps, effects and approvals."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("run", metavar="RUN", help="its id, or the start of it")
        parser.add_argument("--step", metavar="KEY", help="show that step's checkpoint in full")
        parser.add_argument("--exact", action="store_true", help="that very run, even if it has handed over")
        parser.add_argument("--compare", action="store_true", help="show a fork beside its original")

    def handle(self, **options: Any) -> None:
        run = lookup.run(options["run"])
        if options["compare"]:
            from waypost import fork_reports

            compared = fork_reports.comparison_report(run)
            self.emit(compared, lambda: forks.comparison_lines(compared))
            return
        run = run if options["exact"] else chains.current(run)
        if options["step"] is None:
            report = reports.run_report(run)
            self.emit(report, lambda: text.run_lines(report))
            return
        step = lookup.step(run, options["step"])
        checkpoint = reports.checkpoint_report(step)
        for_people = checkpoint | {"status": text.in_words(step.status)}
        self.emit(checkpoint, json.dumps(for_people, indent=2, ensure_ascii=False).splitlines)
