"""`asyncio.sleep` and the timeouts of an agent's own code. One that is cancelled in a moment costs no row."""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from waypost.runs import codec
from waypost.runs.database import clock
from waypost.runs.engine import waiting
from waypost.runs.engine.coroutines.calls import Call, Kind, State
from waypost.runs.engine.coroutines.replay import Replay
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.session import Session
from waypost.runs.models import Reason
from waypost.runs.models.step import TIMEOUT
from waypost.runs.state import waits

# A timer gets its row at this age, so a crash sets it back by no more.
UNRECORDED_SECONDS = 1.0
LONGEST_SECONDS = timedelta(days=100 * 365).total_seconds()


class Timer(Call):
    def __init__(self, scope: Scope, replay: Replay, is_sleep: bool, when: float) -> None:
        kind, name = ("sleep", "asyncio.sleep") if is_sleep else (TIMEOUT, "asyncio.timeout")
        self.key = scope.next_key(name)
        super().__init__(Kind.TIMER, scope, replay, self._ring)
        self._step = partial(LiveStep, kind=kind, name=name, key=self.key)
        self.made_at = time.monotonic()
        self.when = min(when, self.made_at + LONGEST_SECONDS)
        self.is_overdue = not is_sleep and when <= self.made_at and not self.is_recorded

    @property
    def is_recorded(self) -> bool:
        return self.key in self.session.saved

    @property
    def has_work_to_withdraw(self) -> bool:
        return self.is_recorded and self.has_unfinished_step

    def record(self) -> LiveStep:
        """Inside a journal transaction."""
        step, now = self.unfinished[0], time.monotonic()
        waiting.deadline(step, timedelta(seconds=self.when - now), took=now - self.made_at)
        return step

    def _ring(self, scope: Scope) -> None:
        step = self._step(scope)
        if step.finished:
            return
        if (wait := self.session.waits.get(self.key)) and not wait.blocks and not self.session.dry_run:
            del self.session.waits[self.key]
            step.on_finish = lambda: waits.close(waits.open_for(self.session.run.id).filter(key=self.key), "due")
        step.go_live()
        step.finish(codec.encode(None), took=time.monotonic() - self.made_at)
        step.conclude()


class Handle(asyncio.TimerHandle):
    def __init__(self, when: float, loop: asyncio.AbstractEventLoop, on_cancel: Callable[[], Any]) -> None:
        super().__init__(when, on_cancel, (), loop)
        self._on_cancel = on_cancel

    def cancel(self) -> None:
        super().cancel()
        self._on_cancel()


class Timers:
    """Those that have yet to ring."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._heap: list[tuple[float, int, Timer]] = []
        self._numbers = itertools.count()
        self._unrecorded: dict[Timer, None] = {}
        self._clocks: tuple[Any, float] | None = None

    def add(self, timer: Timer) -> None:
        if due_at := (saved := self._session.saved.get(timer.key)) and saved.due_at:
            self._clocks = self._clocks or (self._session.journal.read(clock.now), time.monotonic())
            timer.when = self._clocks[1] + (due_at - self._clocks[0]).total_seconds()
        else:
            self._unrecorded[timer] = None
        heapq.heappush(self._heap, (timer.when, next(self._numbers), timer))

    @property
    def next(self) -> Timer | None:
        while self._heap and not _is_set(self._heap[0][2]):
            heapq.heappop(self._heap)
        return self._heap[0][2] if self._heap else None

    @property
    def next_to_record(self) -> float | None:
        while self._unrecorded and not _is_set(timer := next(iter(self._unrecorded))):
            del self._unrecorded[timer]
        return next((timer.made_at + UNRECORDED_SECONDS for timer in self._unrecorded), None)

    def take_unrecorded(self) -> list[Timer]:
        taken, self._unrecorded = list(filter(_is_set, self._unrecorded)), {}
        return taken

    def record(self, timers: list[Timer]) -> None:
        if timers:
            self._session.journal.transaction(lambda: [timer.record() for timer in timers])

    def wait_for_next(self, *, is_all: bool) -> None:
        """As the run parks. `is_all` if nothing else could wake it."""
        session, timer = self._session, self.next

        def write() -> None:
            assert timer is not None
            due = (step := timer.record()).remember().due_at
            assert due is not None
            if is_all and due > max(session.run.deadline, session.journal.now):
                waiting.block_before_deadline(step, due)
            else:
                what = "A task sleeps" if step.kind == "sleep" else "A timeout runs"
                step.add_wait(Reason.TIMER, f"{what} until {clock.in_words(due)}, and wakes the run.", due_at=due)

        if timer:
            session.journal.transaction(write)


def _is_set(timer: Timer) -> bool:
    return timer.state is State.UNFINISHED and not timer.is_cancelled
