"""A durable call that a task has made, from then until the task has its outcome."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable
from concurrent.futures import Future
from enum import Enum
from typing import Any

from waypost.runs import codec, context
from waypost.runs.engine import divergence
from waypost.runs.engine.coroutines.replay import Replay, check_of
from waypost.runs.engine.interrupts import Interrupt, Suspend
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.errors import StepFailed
from waypost.runs.models import Step
from waypost.runs.models.step import ABANDONED, CANCELLED
from waypost.runs.state import seam, waits


class Kind(Enum):
    AWAITED = "awaited"
    # Awaited too, but a cancel does not wait for it.
    ABANDONED_ON_CANCEL = "abandoned on cancel"
    # Made without `await`, so the loop stands still for it.
    PLAIN = "plain"
    # The agent's own code in a thread, as from `asyncio.to_thread`. It may make any number of plain calls.
    JOB = "job"
    TIMER = "timer"


class State(Enum):
    NEW = "new"
    UNFINISHED = "unfinished"
    RUNNING = "running"
    SUSPENDED = "suspended"
    DONE = "done"


class _Unfinished(Interrupt):
    """Replay has come as far as it can with this call."""


class Call:
    """The engine reports to it through `Scope.call`. Only the loop's thread changes its `state`."""

    def __init__(self, kind: Kind, scope: Scope, replay: Replay, work: Callable[[Scope], Any]) -> None:
        self.kind, self.scope, self.replay, self.work = kind, scope, replay, work
        self.session = scope.session
        self.variables = contextvars.copy_context()
        self.state = State.NEW
        # Of its last commit. None while a step of it is unfinished.
        self.position: int | None = None
        self.value: Any = None
        self.error: BaseException | None = None
        self.cancelled = Future[None]()
        self.is_withdrawn = False
        self.is_abandoned = False
        self.is_past_withdrawing = False
        self.has_gone_live = False
        # Its scope is shared with other tasks, so the order of its calls tells nothing.
        self.shares_scope = False
        # The timeouts that were overdue when this was made, and may be about to cancel it.
        self.starts_after: list[Call] = []
        self.unfinished: list[LiveStep] = []
        self.last_step: LiveStep | None = None
        self.view = self._start = scope.view_for(self)
        self._is_replaying = False
        # From its first step's start to its last one's end, as far as earlier passes have recorded them.
        # A fork's copies have a span of their own, since the time between the two runs is no part of the call.
        self._spans: dict[bool, tuple[float, float]] = {}

    @property
    def recorded_seconds(self) -> float:
        return sum(max(end - start, 0) for start, end in self._spans.values())

    @property
    def is_cancelled(self) -> bool:
        return self.cancelled.done()

    @property
    def is_suspended(self) -> bool:
        return isinstance(self.error, Interrupt)

    @property
    def is_yet_to_run(self) -> bool:
        return isinstance(self.error, _Unfinished)

    @property
    def has_unfinished_step(self) -> bool:
        return any(not step.finished for step in self.unfinished)

    @property
    def is_action(self) -> bool:
        return self.kind is Kind.JOB or (self.last_step is not None and self.last_step.kind in divergence.ACTIONS)

    @property
    def has_work_to_withdraw(self) -> bool:
        return self.has_unfinished_step and not (self.kind is Kind.JOB and self.is_abandoned)

    @property
    def is_in_order(self) -> bool:
        return self.replay.is_over and not self.shares_scope

    def replay_only(self) -> bool:
        """Whether the journal was enough to settle it. Either way it has taken its key."""
        self._start, self._is_replaying = self.scope.view_for(self), True
        self.perform()
        self._is_replaying = False
        self.scope.follow(self.view)
        return not self.is_yet_to_run

    def perform(self) -> None:
        self.view, self.unfinished, self.error = self._start.view_for(self), [], None
        self.is_past_withdrawing = False
        try:
            self.value = self.variables.run(self._in_view)
        except BaseException as error:
            self.error = error
        if self.view.suspended and not self.is_suspended:
            self.error = Suspend()

    def _in_view(self) -> Any:
        with context.entered(self.view):
            try:
                return self.work(self.view)
            finally:
                self.view.wind_up()
                self._mark_if_abandoned()

    def _mark_if_abandoned(self) -> None:
        """Replay must not hand its result over. The cancel may be a library's own timeout, which has no record."""
        if self.kind is Kind.ABANDONED_ON_CANCEL and self.is_abandoned and not self.session.dry_run:
            for step in self.unfinished:
                if step.finished:
                    step.mark(ABANDONED)

    def reach(self, step: LiveStep) -> None:
        if (saved := step.saved) and saved.finished:
            # Placed before it counts as visited, or the loop could hand over a later outcome in between.
            self.place(saved.position or 0)
            self._note(step)
            if saved.was_cancelled:
                self.is_withdrawn = True
                step.scope.suspend()
        else:
            self._note(step)
            self.position = None
            self.unfinished = [one for one in self.unfinished if not one.finished] + [step]
            self._let_pass(step)
        if self.scope.call and not step.finished:
            self.scope.call.reach(step)

    def _note(self, step: LiveStep) -> None:
        self.last_step = step
        self.replay.visit(step)
        if (saved := step.saved) and saved.started:
            self._count(saved.loop_started or saved.started, saved.ended or step.journal.now.timestamp())
        if isinstance(self.scope.call, Call):
            self.scope.call._note(step)

    def _count(self, started: float, ended: float) -> None:
        created = self.session.run.created_at.timestamp()
        is_copy = ended < created
        start, end = self._spans.get(is_copy, (math.inf, -math.inf))
        self._spans[is_copy] = min(start, started if is_copy else max(started, created)), max(end, ended)

    def _let_pass(self, step: LiveStep) -> None:
        is_cancelled_job = self.kind is Kind.JOB and self.is_cancelled
        if step.key in self.session.waits and not (self.kind is Kind.TIMER or self.session.dry_run or is_cancelled_job):
            step.scope.suspend()
        if self._is_replaying:
            raise _Unfinished
        if self.kind is Kind.JOB:
            with self.replay.changed:
                self.session.host.release_connection()
                self.replay.changed.wait_for(lambda: self.replay.is_over or self.is_abandoned)
                self.has_gone_live = True
            if self.is_abandoned or (self.is_cancelled and not self.replay.put_off and self._withdraw(step)):
                step.scope.suspend()
        if self.replay.put_off:
            step.scope.suspend()
        if (mark := check_of(step)) and not self.session.dry_run:
            step.mark(mark, present=False)  # It serves one pass.

    def place(self, position: int) -> None:
        self.position = max(self.position or 0, position)
        if self.scope.call:
            self.scope.call.place(position)

    def missed(self, step: LiveStep, keys: set[str]) -> set[str]:
        """Of these recorded actions, those that replay cannot come to. For any other, that new action is put off."""
        replay = self.replay
        keys = self.scope.call.missed(step, keys) if self.scope.call else keys
        ahead = set() if replay.is_over else keys & replay.unvisited
        if ahead and not replay.has_cleared(step):
            call = step.scope.call
            while isinstance(call, Call):  # Every loop around it replays to its end, and the outermost checks.
                call.replay.put_off = call.replay.put_off or step
                call = call.scope.call
            if not self.session.dry_run:
                step.scope.suspend()
        return keys - ahead

    def withdraw(self) -> None:
        """After a cancel, while it does not run."""
        try:
            self.is_past_withdrawing = False in [self._withdraw(one) for one in self.unfinished if not one.finished]
        except Interrupt:
            self.is_past_withdrawing = True

    def _withdraw(self, step: LiveStep) -> bool:
        """False if something has gone out, which must be settled first."""
        session = self.session

        def write() -> bool:
            if step.saved and not seam.above.withdraw_call(session.run, step.key):
                return False
            if step.saved:
                waits.close([one for one in waits.load_open(session.run.id) if step.holds(one.key)], "withdrawn")
            error = StepFailed(f"{step} was cancelled.", step=step.key, error_type="CancelledError")
            step.on_finish = None
            step.finish(codec.encode(error), status=Step.Status.SKIPPED, via=CANCELLED)
            return True

        if session.divergences or not (session.dry_run or step.journal.transaction(write)):
            return False
        session.waits.pop(step.key, None)
        self.is_withdrawn = True
        return True
