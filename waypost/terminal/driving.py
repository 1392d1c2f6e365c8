"""Executes the runs of one tree until its root has ended, nobody here can move it, or Ctrl-C."""

import os
import time
from collections.abc import Callable

from django.db import OperationalError, connection
from django.db.models import Q

from waypost.approvals.models import Request
from waypost.runs.budgets import charging
from waypost.runs.control.explain import explanation, needs_a_person
from waypost.runs.declarations import registry
from waypost.runs.engine.execution import execute
from waypost.runs.models import Run, Status
from waypost.runs.state import chains, lifecycle, secrets
from waypost.runs.worker import recovery, sweeper
from waypost.terminal.host import TerminalHost
from waypost.terminal.prompt import LOOK_UP_SECONDS, Prompt
from waypost.tools.providers import queue


class Stopped(Exception):
    pass


class Driver:
    def __init__(
        self, run: Run, owner: str, host: TerminalHost, say: Callable[[str], None], reviewer: str | None
    ) -> None:
        self.run, self.owner, self.host = run, owner, host
        self._say = say
        self._prompt = Prompt(say, self._work, reviewer) if os.isatty(0) else None
        self._shown = ""
        self._tracebacks: set[str] = set()

    def drive(self) -> bool:
        """False if it was stopped."""
        while True:
            try:
                if self._is_over():
                    return True
            except (Stopped, EOFError):
                return False
            except OperationalError:
                connection.close()
                self._wait("The database is not answering. Still waiting.")

    def _is_over(self) -> bool:
        worked = self._work()
        run = self.run = chains.current(Run.objects.defer(*lifecycle.BULKY).get(id=self.run.id))
        if run.is_final or worked:
            return run.is_final
        pending = Request.objects.filter(Q(run=run) | Q(run__root=run), status=Request.Status.PENDING)
        if self._prompt and not run.paused and (asked := pending.exclude(id__in=self._prompt.left)).exists():
            self._prompt.decide(asked.earliest("created_at"))
        elif needs_a_person(run) and not (self._prompt and not run.paused and pending.exists()):
            return True
        elif run.status == Status.WAITING:
            self._wait(f"waiting: {explanation(run)}")
        else:
            self._wait(f"{run.status}: {explanation(run)}" if self._shown else "")
        return False

    def _work(self) -> bool:
        """One pass, if any run of the tree is due one."""
        if self.host.stopping:
            raise Stopped
        if not (run := self._claim()):
            sweep()
            if not (run := self._claim()):
                return False
        earlier = run.events.order_by("id").values_list("id", flat=True).last() or 0
        self.host.is_working = True
        try:
            execute(run, self.host)
        finally:
            self.host.is_working = False
        # If the pass could not release it, the keeper would renew its lease for ever.
        recovery.revoke(run.id, run.epoch, recovery.Loss.PROCESS_DIED)
        self._show_tracebacks(run, earlier)
        return True

    def _show_tracebacks(self, run: Run, after: int) -> None:
        """Each once, however often its step is tried."""
        for data in (
            run.events.filter(id__gt=after, data__has_key="traceback").order_by("id").values_list("data", flat=True)
        ):
            if data["traceback"] and (trace := f"{data['traceback']}{data['error']}") not in self._tracebacks:
                self._tracebacks.add(trace)
                self._say(f"Traceback (most recent call last):\n{secrets.mask(run.id).text(trace)}")

    def _claim(self) -> Run | None:
        served = [(agent.name, agent.version) for agent in registry.agents()]
        claims = (lifecycle.claim(self.owner, served, isolated=apart, tree=self.run.id) for apart in (False, True))
        return next(filter(None, claims), None)

    def _wait(self, line: str) -> None:
        if line != self._shown:
            self._say(line)
            self._shown = line
        time.sleep(LOOK_UP_SECONDS)


def sweep() -> None:
    """What a run needs of the sweeper when no worker is up. Schedules and notifications stay with the workers."""
    sweeper.pause_abandoned()
    sweeper.expire_leases()
    sweeper.fire_due_waits()
    sweeper.enforce_deadlines()
    queue.keep_moving()
    charging.book_lost()
