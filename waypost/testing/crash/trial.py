"""One run of the agent, with at most one fault, from submission until nothing more can happen."""

import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from waypost.runs.budgets import charging
from waypost.runs.control import operating, submission
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.models import Checkpoint, Reason, Run, Status, Tenant, Wait
from waypost.runs.worker import recovery, sweeper
from waypost.runs.worker.recovery import Loss
from waypost.testing.crash import trace
from waypost.testing.crash.launcher import Launcher
from waypost.testing.crash.names import Names
from waypost.testing.crash.responder import Responder, Script
from waypost.testing.crash.windows import Fault, Window
from waypost.testing.replaying import REPLAYED
from waypost.testing.scratch import Scratch

POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Setup:
    """What all the trials of one crash test share."""

    agent: AgentDefinition
    arguments: dict[str, Any]
    # Those of `submit`.
    options: dict[str, Any]
    script: Script
    seconds: float
    scratch: Scratch
    launcher: Launcher
    folder: Path


class Trial:
    def __init__(self, setup: Setup, window: Window | None = None) -> None:
        self.setup = setup
        self.window = window
        self.names = Names()
        self.trace = trace.Trace(setup.folder / "trace")
        self.responder = Responder(setup.script, self.trace, self.names)
        self.waited: set[str] = set()
        self.problems: list[str] = []
        self.corruption_refused = False
        self._struck = False
        self._damaged: Checkpoint | None = None

    def play(self) -> None:
        setup = self.setup
        if tenant := setup.options["tenant"]:
            Tenant.objects.get_or_create(name=tenant)
        self.run = submission.submit(setup.agent, setup.arguments, checked=True, **setup.options)
        give_up = time.monotonic() + setup.seconds
        setup.launcher.start(self.trace.path, self.window, taking_over=False)
        while self._supervise():
            if time.monotonic() > give_up:
                self.problems.append(f"it had not ended after {setup.seconds:g} s (--timeout allows longer)")
                break
            time.sleep(POLL_SECONDS)
        setup.launcher.kill()
        self.trace.catch_up()
        if self._damaged:
            self.problems.append("the corrupted checkpoint was not refused")

    def _supervise(self) -> bool:
        """Does what a worker's supervisor and sweeper do. False when the trial is over."""
        alive, started, entries = self.setup.launcher.look()
        if not alive and not started:
            self.setup.launcher.failed_to_start()
        if not alive or any(entry.overdue(time.monotonic()) for entry in entries):
            self._replace_worker(died=not alive)
        statuses = set(Run.objects.filter(ended_at=None).values_list("status", flat=True))
        if statuses & {Status.RUNNING, Status.QUEUED}:
            return True
        self.trace.catch_up()
        if self._fault_is_new():
            # It struck as the run ended, or it was a timeout.
            self._follow_up_fault()
            return True
        if not statuses:
            return False
        if sweeper.fire_due_waits() or sweeper.enforce_deadlines():
            return True
        return self._attend(list(Wait.objects.filter(closed_at=None).select_related("run").order_by("id")))

    def _attend(self, waits: list[Wait]) -> bool:
        waiting = {self.names.call(wait.run_id, wait.key) for wait in waits if not wait.blocks}
        self.waited |= waiting
        window = None if self.trace.fault else self.window
        if window and window.fault == Fault.WHILE_WAITING and window.call in waiting:
            self.trace.fault = {"call": window.call}
            self._replace_worker(died=True)
        if self._damaged and any(wait.reason == Reason.CHECKPOINT_CORRUPT for wait in waits):
            self._damaged.save()
            operating.resume(self._damaged.step.run, actor="crashtest")
            self._damaged, self.corruption_refused = None, True
            return True
        return self.responder.act(waits)

    def _replace_worker(self, *, died: bool) -> None:
        now, overdue = time.monotonic(), defaultdict(list)
        for entry in self.setup.launcher.kill():
            if entry.overdue(now):
                overdue[entry.run_id].append(entry.activity.key)
        self.trace.catch_up()
        if self._fault_is_new():
            self._follow_up_fault()
        # The worker is known to be gone, so its leases need not be waited out.
        for run in Run.objects.filter(status=Status.RUNNING):
            loss = Loss.LEASE_EXPIRED if died else Loss.TIMED_OUT if run.id in overdue else Loss.BYSTANDER
            recovery.revoke(run.id, run.epoch, loss, keys=overdue[run.id])
        charging.book_lost()
        Run.objects.filter(isolated=True).update(isolated=False)
        self.setup.launcher.start(self.trace.path, None if self.trace.fault else self.window, taking_over=True)

    def _fault_is_new(self) -> bool:
        return self.trace.fault is not None and not self._struck

    def _follow_up_fault(self) -> None:
        fault = self.trace.fault
        assert self.window and fault
        self._struck = True
        if self.window.fault == Fault.CORRUPTION:
            rows = Checkpoint.objects.filter(step__run=fault["run"], step__key=fault["key"])
            self._damaged = rows.get()
            # Still a value that decodes, so that only the digest can give it away.
            rows.update(output=b'"corrupted by crashtest"')
        elif self.window.fault in (Fault.AFTER_EFFECT, Fault.TIMEOUT):
            self.setup.scratch.take_back_unused_ids()


def replay_later(setup: Setup) -> list[str]:
    """Replays the finished runs in another process, and returns how that strayed from what is recorded."""
    replayed, give_up = trace.Trace(setup.folder / "trace"), time.monotonic() + setup.seconds
    setup.launcher.start(replayed.path, Window(Fault.REPLAY), taking_over=True)
    while setup.launcher.look()[0] and time.monotonic() < give_up:
        time.sleep(POLL_SECONDS)
    setup.launcher.kill()
    replayed.catch_up()
    entries = [entry for entries in replayed.calls.values() for entry in entries]
    problems = [f"{one['call']}: {problem}".removeprefix(": ") for one in entries for problem in one["problems"]]
    return problems + ["the replay did not end"] * (len(entries) < Run.objects.filter(status__in=REPLAYED).count())
