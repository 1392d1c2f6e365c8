import sys
import time
from argparse import ArgumentParser
from typing import Any

from django.db import OperationalError, connection

from waypost import reports
from waypost.display import text
from waypost.json_input import parse_json
from waypost.management import following, inputs
from waypost.management.base import WaypostCommand
from waypost.runs.control.explain import explanation, needs_a_person
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.runs.models import Run, Status, Worker
from waypost.runs.state import chains, routing
from waypost.runs.values import Signal

POLL_SECONDS = 0.2


class Command(WaypostCommand):
    help = (
        "Start a run of an agent. With --wait, the exit code is 0 succeeded, 1 failed or cancelled, 3 needs a person."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        inputs.add_input_arguments(parser)
        following.add_submission_arguments(parser)
        parser.add_argument(
            "--signal",
            action="append",
            metavar="NAME=JSON",
            help="send this to the open run with that --key, and start one if there is none",
        )
        parser.add_argument("--signal-key", metavar="K", help="the same signal with the same key is sent once")
        parser.add_argument("--wait", action="store_true", help="follow the run until it ends or needs a person")

    def handle(self, **options: Any) -> None:
        registry.load()
        run = following.submit(options, signal=_signal(options["signal"], options["signal_key"]))
        if not run.is_final and not Worker.objects.serving(run.agent, run.version).exists():
            command = routing.worker_command(routing.pools().get(run.agent))
            self.note(f"No live worker serves {run.agent}. The run is saved, and starts when one does: {command}.")
        if options["wait"]:
            run = self._follow(run)
        report = reports.run_report(run)
        self.emit(report, lambda: text.run_lines(report))
        if options["wait"] and run.status != Status.SUCCEEDED:
            sys.exit(following.exit_code(run))

    def _follow(self, run: Run) -> Run:
        self.note(f"Following run {run.id}. Ctrl-C leaves it running.")
        shown = ""
        while True:
            try:
                stuck = needs_a_person(run)
                run = chains.current(Run.objects.get(id=run.id))
                line = _progress_line(run)
            except OperationalError:
                connection.close()
                stuck, line = False, "The database is not answering. Still waiting."
            if run.is_final or (stuck and run.status in (Status.WAITING, Status.BLOCKED)):
                return run
            if line != shown:
                self.note(shown := line)
            time.sleep(POLL_SECONDS)


def _signal(given: list[str] | None, key: str | None) -> Signal | None:
    if not given:
        if key is not None:
            raise Refused("--signal-key goes with --signal.")
        return None
    if given[1:]:
        raise Refused("A submission takes one --signal. Submit again for the next.")
    name, equals, payload = given[0].partition("=")
    return Signal(name, parse_json(payload, "The payload") if equals else None, key)


def _progress_line(run: Run) -> str:
    if run.status != Status.RUNNING:
        return f"{run.status}: {explanation(run)}"
    if run.progress_done is None:
        return f"running: {run.steps_done} steps done"
    return f"running: {run.progress_done}" + ("" if run.progress_total is None else f" of {run.progress_total}")
