import os
import secrets
import socket
import sys
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

from django.db import connection, transaction
from django.db.models import Q

from waypost import reports
from waypost.approvals import roles
from waypost.display import text
from waypost.management import following, inputs
from waypost.management.base import WaypostCommand, operator_name
from waypost.runs import conf, context
from waypost.runs.control import lookup, operating, terminals
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.runs.models import BLOCKED_REASONS, Run, Terminal, Wait
from waypost.runs.state import broker, chains

FOR_A_NEW_RUN = ("agent", "input", "key", "user", "policy", "observe", "tenant", "label")


class Command(WaypostCommand):
    help = (
        "Execute one run in this terminal, with breakpoint() and approvals at the prompt. "
        "The exit code is 0 succeeded, 1 failed or cancelled, 3 needs a person, 130 stopped."
    )
    prints_data = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        inputs.add_input_arguments(parser, optional=True)
        following.add_submission_arguments(parser)
        parser.add_argument("--reviewer", metavar="USER", help="who decides at the prompt; asked for if left out")
        parser.add_argument("--resume", metavar="RUN", help="go on with this run, in the place of a new one")
        parser.add_argument("--accept", action="store_true", help="with --resume: as for `resume --accept`")

    def handle(self, **options: Any) -> None:
        from waypost.terminal import driving, keeper
        from waypost.terminal.host import INTERRUPTED, TerminalHost

        _require_one_run(options)
        conf.dedicate_database()
        registry.load()
        if options["reviewer"]:
            operator_name(options["reviewer"], roles.REVIEWER)
        driving.sweep()
        owner = f"{socket.gethostname()}:{os.getpid()}/terminal-{secrets.token_hex(3)}"
        times = conf.lease().total_seconds(), conf.heartbeat_seconds()
        context.in_worker = broker.muted = True
        with keeper.keeping(owner, connection.get_connection_params(), *times) as keeper_pid:
            run = _resumed(options, owner) if options["resume"] else following.submit(options, terminal=owner)
            host = TerminalHost(self.note, keeper_pid)
            host.parting_words = (
                f"`{conf.program()} run --resume {run.short_id}` goes on with it here, "
                f"and `{conf.program()} resume {run.short_id}` on a worker."
            )
            host.take_over_process()
            self.note(f"Run {run.id} of {run.agent} is in this terminal. Ctrl-C pauses it.")
            is_stopped = not driving.Driver(run, owner, host, self.note, options["reviewer"]).drive()
            why = "Its terminal was stopped" * is_stopped
            run = chains.current(Run.objects.get(id=run.id))
            terminals.give_back(Terminal(run.id, owner), pausing=why, actor=operator_name(None))
        run = Run.objects.get(id=run.id)
        report = reports.run_report(run)
        self.note("\n")
        self.emit(report, lambda: text.run_lines(report))
        if _blocks(run).exists():
            self.note(f"\n{host.parting_words}")
        if code := INTERRUPTED if is_stopped and not run.is_final else following.exit_code(run):
            sys.exit(code)

    def note(self, text: str) -> None:
        with suppress(OSError):  # The terminal may be gone, and the run must still be paused.
            super().note(text)


def _require_one_run(options: dict[str, Any]) -> None:
    if options["resume"] and any(options[name] for name in FOR_A_NEW_RUN):
        raise Refused("--resume goes on with a run as it was submitted, so it takes no agent and no input.")
    if not options["resume"] and not options["agent"]:
        raise Refused(f"Name the agent to run, or give --resume RUN. `{conf.program()} agents` lists the agents.")
    if options["accept"] and not options["resume"]:
        raise Refused("--accept needs --resume RUN.")


@transaction.atomic
def _resumed(options: dict[str, Any], owner: str) -> Run:
    """The whole tree comes along, since the fault that was fixed may have blocked a child."""
    run = chains.current(Run.objects.get(id=lookup.run(options["resume"]).tree_id))
    if run.is_final:
        raise Refused(f"Run {run.id} has already ended ({run.status}).")
    registry.agent(run.agent, run.version)
    terminals.keep(run, owner)
    for one in Run.objects.filter(id__in=_blocks(run).values("run")).order_by("depth", "id"):
        if blocks := [wait.id for wait in _blocks(run).filter(run=one) if not wait.is_hold]:
            operating.resume(one, accept=options["accept"], seen=blocks, actor=operator_name(None))
    return run


def _blocks(run: Run) -> Any:
    return Wait.objects.filter(Q(run=run) | Q(run__root=run), closed_at=None, reason__in=BLOCKED_REASONS)
