from argparse import ArgumentParser
from typing import Any

from waypost import reports
from waypost.display import text
from waypost.management.operating import RunCommand
from waypost.runs.control import operating
from waypost.runs.models import Run, Status
from waypost.tools.effects import ledger


class Command(RunCommand):
    help = "End a run and its children, withdraw their approvals, and list what already went out."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--undo", action="store_true", help="first undo what went out, newest first")

    def act(self, run: Run, credit: dict[str, Any], **options: Any) -> None:
        run = operating.cancel(run, undo=options["undo"], **credit)
        effects = reports.each(reports.effect_report, ledger.went_out(run).filter(undoes=None))
        will = "would" if run.status == Status.BLOCKED else "will"
        title = "Already went out" + (f" (those whose tool has an undo= {will} be undone)" if options["undo"] else "")
        lines = text.effect_lines(title, effects, None) if effects else ["Nothing had gone out."]
        self.report(run, {"effects": effects}, lines)
