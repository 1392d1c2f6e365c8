from argparse import ArgumentParser
from typing import Any

from waypost import fork_reports
from waypost.display import forks
from waypost.forks import starting
from waypost.management.operating import RunCommand
from waypost.runs import conf
from waypost.runs.declarations import registry
from waypost.runs.models import Run


class Command(RunCommand):
    help = (
        "Run a run again from one of its steps, with today's code. "
        "A write that already went out is reused, and one that has changed asks a person."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        add = parser.add_argument
        add("--from", dest="from_step", metavar="KEY", help="default: the first call that failed or is unfinished")
        add("--explain", action="store_true", help="only say what it would copy, run again and cancel")
        add("--observe", action="store_true", help="write nothing, ask nobody, and leave the original alone")

    def act(self, run: Run, credit: dict[str, Any], **options: Any) -> None:
        registry.load()
        if options["explain"]:
            plan = fork_reports.plan_report(run, options["from_step"], observe=options["observe"])
            self.emit(plan, lambda: forks.plan_lines(plan))
            return
        new = starting.fork(run, options["from_step"], observe=options["observe"], **credit)
        compare = f"{conf.program()} show {new.short_id} --compare"
        self.report(new, lines=[f"It is a fork of run {new.forked_from}: `{compare}`."])
