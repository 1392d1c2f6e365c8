import sys
import time
from argparse import ArgumentParser
from contextlib import nullcontext
from typing import Any

from django.db import OperationalError, connection, transaction
from django.db.models import Q

from waypost import reports
from waypost.approvals import roles
from waypost.display import text
from waypost.management import inputs
from waypost.management.base import WaypostCommand
from waypost.runs.control import submission
from waypost.runs.control.explain import explanation
from waypost.runs.declarations import registry
from waypost.runs.models import BLOCKED_REASONS, Reason, Run, Status, Wait, Worker
from waypost.runs.state import blobs, routing

POLL_SECONDS = 0.2
NEEDS_A_PERSON = 3


class Command(WaypostCommand):
    help = (
        "Start a run of an agent. With --wait, the exit code is 0 succeeded, 1 failed or cancelled, 3 needs a person."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        inputs.add_input_arguments(parser)
        parser.add_argument("--key", metavar="K", help="the same key and input give the same run")
        parser.add_argument("--as", dest="user", metavar="USER", help="the submitter, who may not approve this run")
        parser.add_argument("--policy", metavar="NAME", help="a budget policy, in place of the agent's own")
        parser.add_argument("--observe", action="store_true", help="read for real, but write nothing and ask nobody")
        parser.add_argument("--wait", action="store_true", help="follow the run until it ends or needs a person")

    def handle(self, **options: Any) -> None:
        registry.load()
        agent = registry.agent(options["agent"])
        given, files = inputs.read_input(agent, options["pairs"], options["input"])
        user = roles.user_named(options["user"]) if options["user"] else None
        chosen = {name: options[name] for name in ("key", "observe", "policy")}
        with transaction.atomic() if files else nullcontext():
            for content in files.values():
                blobs.save(None, content)
            run = submission.submit(agent, given, user=user, checked=True, **chosen)
        if not run.is_final and not Worker.objects.serving(run.agent, run.version).exists():
            command = routing.worker_command(routing.pools().get(run.agent))
            self.note(f"No live worker serves {run.agent}. The run is saved, and starts when one does: {command}.")
        if options["wait"]:
            run = self._follow(run)
        report = reports.run_report(run)
        self.emit(report, lambda: text.run_lines(report))
        if options["wait"] and run.status != Status.SUCCEEDED:
            sys.exit(1 if run.is_final else NEEDS_A_PERSON)

    def _follow(self, run: Run) -> Run:
        self.note(f"Following run {run.id}. Ctrl-C leaves it running.")
        shown = ""
        while True:
            try:
                stuck = _needs_a_person(run)
                run = Run.objects.get(id=run.id)
                line = _progress_line(run)
            except OperationalError:
                connection.close()
                stuck, line = False, "The database is not answering. Still waiting."
            if run.is_final or (stuck and run.status in (Status.WAITING, Status.BLOCKED)):
                return run
            if line != shown:
                self.note(shown := line)
            time.sleep(POLL_SECONDS)


def _progress_line(run: Run) -> str:
    if run.status != Status.RUNNING:
        return f"{run.status}: {explanation(run)}"
    if run.progress_done is None:
        return f"running: {run.steps_done} steps done"
    return f"running: {run.progress_done}" + ("" if run.progress_total is None else f" of {run.progress_total}")


def _needs_a_person(run: Run) -> bool:
    """Somebody is waited for, and nothing in the tree is about to move by itself."""
    tree = Run.objects.filter(Q(id=run.id) | Q(root=run, detached=False), ended_at=None)
    if tree.filter(status__in=[Status.RUNNING, Status.QUEUED]).exists():
        return False
    reasons = set(Wait.objects.filter(run__in=tree, closed_at=None).values_list("reason", flat=True))
    waits_for_person = not reasons.isdisjoint([*BLOCKED_REASONS, Reason.APPROVAL])
    return waits_for_person and reasons.isdisjoint([Reason.RETRY, Reason.SETTLING])
