from argparse import ArgumentParser
from typing import Any

from waypost import reports
from waypost.display import text
from waypost.forks import undoing
from waypost.management.operating import RunCommand
from waypost.runs.declarations import registry
from waypost.runs.models import Run


class Command(RunCommand):
    help = "Undo the writes of a run that has ended, newest first, where their tools have an undo=."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        add = parser.add_argument
        add("--unreached", action="store_true", help="of a fork: the earlier runs' writes that it no longer made")
        add("--explain", action="store_true", help="only list the writes")

    def act(self, run: Run, credit: dict[str, Any], **options: Any) -> None:
        registry.load()
        unreached = options["unreached"]
        undoing.require_possible(run, unreached=unreached)
        effects = reports.each(reports.effect_report, undoing.candidates(run, unreached=unreached))
        will = "would" if options["explain"] else "will"
        lines = text.effect_lines(f"Those whose tool has an undo= {will} be undone", effects, None)
        self.report(
            run if options["explain"] else undoing.undo(run, unreached=unreached, **credit), {"effects": effects}, lines
        )
