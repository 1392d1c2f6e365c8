"""Between the slices of an agent's event loop: hands over outcomes, starts calls, and parks when every task waits."""

import heapq
import itertools
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from waypost.runs import awaiting
from waypost.runs.engine import handing_over, saved_steps, waiting
from waypost.runs.engine.coroutines.calls import Call, Kind, State
from waypost.runs.engine.coroutines.replay import Replay
from waypost.runs.engine.coroutines.slices import SlicedLoop
from waypost.runs.engine.coroutines.tasks import Task, Tasks
from waypost.runs.engine.coroutines.threads import Threads
from waypost.runs.engine.coroutines.timers import Timer, Timers
from waypost.runs.engine.interrupts import JournalError, LeaseLost
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.session import Divergence
from waypost.runs.engine.watch import IN_WAYPOST
from waypost.runs.models.step import UNVISITED

# Awaited calls that run at once, and as many jobs. The rest take turns.
AT_ONCE = 12
# How long a pass waits for what the journal knows nothing of, such as a read in the agent's own code.
LINGER_SECONDS = 10.0
# How long in all a pass waits for timers, since parking costs a replay.
STAY_SECONDS = 2.0
# What came while the run was parked, such as an approval, goes before a timeout that has run out meanwhile.
HEAD_START_SECONDS = 1.0
CLEAR_UP_SECONDS = 2.0


class Driver:
    def __init__(self, loop: SlicedLoop, scope: Scope) -> None:
        self.loop, self.scope, self.session = loop, scope, scope.session
        self.replay = scope.memo.setdefault("replay", Replay(scope))
        self.replay.is_over, scope.has_loop = False, True
        if self.session.saved and "has times" not in self.session.memo:
            self.session.journal.read(lambda: saved_steps.load_times(self.session.run, self.session.saved))
            self.session.memo["has times"] = True
        self.is_in_transaction = False
        self.threads = Threads.of(self.session)
        self.tasks = Tasks(self.session)
        # Each call that a task still waits for, and how to tell that task.
        self.pending: dict[Call, Callable[[], object]] = {}
        # To be done once the tasks have run on.
        self.when_idle: list[Callable[[], object]] = []
        # The loop has been stopped, and goes on only for the work of forgotten tasks.
        self.is_finishing = False
        self._is_closing = False
        # A heap of the calls whose outcome has yet to be handed over, by position.
        self._done: list[tuple[int, int, Call]] = []
        self._kept_back: list[tuple[int, int, Call]] = []
        self._new = deque[Call]()
        self._queued = {Kind.AWAITED: deque[Call](), Kind.JOB: deque[Call]()}
        self._running: dict[Call, Kind | None] = {}
        self._returned = deque[Call | None]()
        self._numbers = itertools.count()
        self._timers = Timers(self.session)
        # The timeouts that had run out when they were set.
        self._overdue: list[Call] = []
        self._cancelled = deque[Call]()
        # Recorded as cancelled, though nothing has cancelled them in this pass.
        self._not_cancelled: set[Call] = set()
        # Timers ring, and calls are withdrawn, one at a time on a thread that no slow call can hold up.
        self._is_clerk_busy = False
        self._moved_at = time.monotonic()
        self._timers_from = 0.0
        self._stayed = 0.0

    @property
    def is_closing(self) -> bool:
        """The pass is ending. Cancelling a call now means nothing, and none may be made."""
        return self._is_closing or self.session.interrupt is not None

    # What tasks do, inside a slice.

    def add(self, call: Call, hand_over: Callable[[], object]) -> None:
        self.pending[call] = hand_over
        self._new.append(call)
        self.loop.lose_patience()

    def cancel(self, call: Call) -> None:
        if call.is_cancelled or call not in self.pending:
            return
        with self.replay.changed:
            call.cancelled.set_result(None)
            call.is_abandoned = call.kind in (Kind.ABANDONED_ON_CANCEL, Kind.TIMER) or self._is_blank_job(call)
            self.replay.changed.notify_all()
        if call.is_abandoned and call.last_step and call.last_step.kind == "signal":
            self.session.given_back.add(call.last_step.key)
        if call.is_abandoned or call in self._not_cancelled:
            self._not_cancelled.discard(call)
            self.pending.pop(call)()
        self._cancelled.append(call)
        self.loop.lose_patience()

    def _is_blank_job(self, call: Call) -> bool:
        """By the journal, since on replay a job may not have got as far as it first did."""
        keys = list(self.session.saved) if call.kind is Kind.JOB and not call.has_gone_live else None
        return keys is not None and not any(key.startswith(call.scope.prefix) for key in keys)

    def stand_still(self) -> None:
        self._is_closing = True
        self.loop.lose_patience()

    # Between slices.

    def run_until(self, is_over: Callable[[], bool]) -> None:
        patience: float | None = 0
        while self._kept_back:
            heapq.heappush(self._done, self._kept_back.pop())
        try:
            while True:
                self._run_slice(patience)
                self._take_stock()
                if self.is_closing:
                    break
                if is_over() and not self.replay.put_off:
                    return
                if (patience := self._advance()) == math.inf:
                    break
        except BaseException:
            self.close(is_parking=True)
            raise
        self._park()

    def _run_slice(self, patience: float | None) -> None:
        """The timeout of the agent's own code runs, except while the loop waits for a call."""
        self.session.host.release_connection()
        if self._running or self._is_clerk_busy:
            self.session.back_in_agent_code() if patience == 0 else self.session.host.report(IN_WAYPOST)
            self.loop.run_slice(patience, self.session.back_in_agent_code)
            self.session.back_in_agent_code()
        else:
            self.loop.run_slice(patience)

    def _take_stock(self) -> None:
        while self._returned:
            self._moved_at = time.monotonic()
            call = self._returned.popleft()
            if call is None or self._running.pop(call) is None:
                self._is_clerk_busy = False
            if call:
                self._sort(call)
        while self._new and not self.is_closing:
            call = self._new.popleft()
            if call.kind is Kind.PLAIN or (call.kind is not Kind.JOB and call.replay_only()):
                self._sort(call)
            else:
                self._queue(call)

    def _queue(self, call: Call) -> None:
        call.state = State.UNFINISHED
        if isinstance(call, Timer):
            self._timers.add(call)
            self._overdue = [one for one in self._overdue if one in self.pending] + [call] * call.is_overdue
        else:
            call.starts_after = self._overdue
            self._queued[Kind.JOB if call.kind is Kind.JOB else Kind.AWAITED].append(call)

    def _sort(self, call: Call) -> None:
        if call.is_suspended and not (call.is_withdrawn and not call.is_past_withdrawing):
            call.state = State.SUSPENDED
            if call.is_cancelled and not call.is_past_withdrawing:
                self._cancelled.append(call)
            elif call.is_cancelled and call.is_yet_to_run:
                self._queue(call)
        else:
            call.state = State.DONE
            heapq.heappush(self._done, (call.position or 0, next(self._numbers), call))

    def _advance(self) -> float | None:
        """Returns how long the loop may wait: None for as long as it takes, and infinity if the run is to park."""
        if self.when_idle:
            while self.when_idle:
                self.when_idle.pop()()
            return 0
        self._start(Kind.JOB)
        if self._hand_over_next():
            return 0
        if not self.replay.is_over and not self._end_replay():
            return self._linger()
        if self.replay.put_off:
            return math.inf
        self._start(Kind.AWAITED)
        self._start_clerk()
        return self._patience()

    def _hand_over_next(self) -> bool:
        while self._done:
            position, _, call = first = self._done[0]
            if call in self.pending and self._must_wait(position, call):
                return False
            heapq.heappop(self._done)
            if call.is_withdrawn and not call.is_cancelled:
                self._not_cancelled.add(call)
            elif self._is_late_signal(call):
                self._kept_back.append(first)
            elif hand_over := self.pending.pop(call, None):
                self.replay.give_up_before(position)
                self._moved_at = time.monotonic()
                self.session.back_in_agent_code()
                hand_over()
                return True
        return False

    def _is_late_signal(self, call: Call) -> bool:
        """Too late for the result or the successor's input. Its task's cancel gives it back, for the next run."""
        if call.kind is not Kind.ABANDONED_ON_CANCEL or call.error or not call.last_step:
            return False
        is_leaving = self.is_finishing or (handing_over.IN_MEMO in self.session.memo and bool(call.scope.prefix))
        return is_leaving and call.last_step.kind == "signal"

    def _must_wait(self, position: int, call: Call) -> bool:
        # Asked first: a job that comes to such a step meanwhile is then among the earlier ones.
        has_unvisited = not self.replay.is_over and self.replay.has_any_before(position)
        earlier = [one for one in self._running if (own := one.position) is not None and own < position]
        if any(one.kind is not Kind.JOB for one in earlier) or (earlier and self._linger()):
            return True
        is_early = call.is_withdrawn and not call.is_cancelled
        return not self.replay.is_over and (is_early or has_unvisited) and self._is_expecting()

    def _is_expecting(self) -> bool:
        """Whether the agent's own code is busy with something that may yet lead it to a call."""
        until = self._moved_at + LINGER_SECONDS
        has_job = self._next(Kind.JOB) or self._has_job_on_its_way()
        return bool(has_job or self.loop.may_be_woken_before(until)) and time.monotonic() < until

    def _has_job_on_its_way(self) -> bool:
        return any(one.kind is Kind.JOB and not (one.is_abandoned or one.has_unfinished_step) for one in self._running)

    def _linger(self) -> float:
        """In short waits, since a job does not announce that it has come to a call."""
        return min(max(self._moved_at + LINGER_SECONDS - time.monotonic(), 0), 0.01)

    def _end_replay(self) -> bool:
        if self._done or (self._is_expecting() and self.replay.next_position is not None):
            return False
        if self._not_cancelled and self.loop.may_be_woken_before(math.inf):
            self._moved_at = time.monotonic()  # A library's own timeout may be what cancelled them.
            return False
        for call in self._not_cancelled:
            assert call.last_step is not None
            if isinstance(outer := self.scope.call, Call):  # The cancel may be that of the task that runs this loop.
                outer.is_withdrawn, outer.last_step = True, call.last_step
                self.scope.suspend()
            words = f"The code no longer cancels {call.last_step}, as it did when that first ran."
            self.session.divergences.append(Divergence((call.last_step.key,), UNVISITED, words))
        with self.replay.changed:
            self.replay.is_over = True
            self.replay.changed.notify_all()
        return True

    def _start(self, kind: Kind) -> None:
        queued = self._queued[kind]
        room = AT_ONCE - list(self._running.values()).count(kind) if queued else 0
        if queued and room < 1 and not self.replay.is_over and self.replay.next_position is not None:
            room = int(not self._has_job_on_its_way())  # They all wait for replay, which needs one of the queued.
        while room > 0 and (call := self._next(kind)):
            queued.remove(call)
            if call.state is State.UNFINISHED and (not call.is_cancelled or self._goes_on(call)):
                if any(step.saved for step in call.unfinished):
                    self._timers_from = time.monotonic() + HEAD_START_SECONDS
                call.variables.run(awaiting.runs_loop.set, self.loop)
                self._on_thread(call, kind, call.perform)
                room -= 1

    def _next(self, kind: Kind) -> Call | None:
        return next((call for call in self._queued[kind] if not self._is_held(call)), None)

    def _is_held(self, call: Call) -> bool:
        """Replay needs a job that has records, and no timer rings before replay is over."""
        is_covered = any(one in self.pending for one in call.starts_after)
        return is_covered and (call.kind is not Kind.JOB or self._is_blank_job(call))

    def _goes_on(self, call: Call) -> bool:
        return call.is_past_withdrawing or (call.kind is Kind.JOB and not call.is_abandoned)

    def _on_thread(self, call: Call | None, kind: Kind | None, work: Callable[[], object]) -> None:
        def report() -> None:
            self._returned.append(call)
            self.loop.call_soon_threadsafe(self.loop.lose_patience)

        if call:
            call.state, self._running[call] = State.RUNNING, kind
        self._is_clerk_busy |= kind is None
        self.threads.start(work, report)

    def _start_clerk(self) -> None:
        if self._withdraw_next() or self.session.dry_run or self.session.divergences:
            return
        now, timer = time.monotonic(), self._timers.next
        if timer and self._due(timer) <= now:
            self._on_thread(timer, None, timer.perform)
        elif (self._timers.next_to_record or math.inf) <= now:
            timers = self._timers.take_unrecorded()
            self._on_thread(None, None, lambda: self._record(timers))

    def _record(self, timers: list[Timer]) -> None:
        with suppress(LeaseLost, JournalError):
            self._timers.record(timers)

    def _withdraw_next(self) -> bool:
        """Returns whether the clerk is busy."""
        while self._cancelled and not self._is_clerk_busy:
            call = self._cancelled.popleft()
            is_idle = call.state in (State.UNFINISHED, State.SUSPENDED)
            if is_idle and call.has_work_to_withdraw and not call.is_past_withdrawing:
                self._on_thread(call, None, call.withdraw)
        return self._is_clerk_busy

    def _due(self, timer: Timer) -> float:
        return max(timer.when, self._timers_from) if self._running else timer.when

    def _patience(self) -> float | None:
        now, timer = time.monotonic(), self._timers.next
        if self._done:
            return self._linger() or 0.01
        if self.session.dry_run and timer and not self._running:
            return self._ring_dry(timer)
        if self._is_clerk_busy:
            return None
        if self.session.divergences or (self.session.dry_run and self._running):
            return None if self._running else math.inf
        until_timer = max(min(self._due(timer), self._timers.next_to_record or math.inf) - now, 0) if timer else None
        if self._running:
            return until_timer
        if not timer and not any(call.state is State.SUSPENDED for call in self.pending):
            if self.loop.quiet_for >= LINGER_SECONDS:
                self.tasks.block_on_stall()
            return None if self.loop.may_be_woken_before(math.inf) else LINGER_SECONDS
        if self._is_expecting():
            return min(until_timer or math.inf, 0.1) if until_timer != 0 else 0
        if timer and self._stayed + timer.when - now <= STAY_SECONDS:
            self._stayed += until_timer or 0
            return until_timer
        return math.inf

    def _ring_dry(self, timer: Timer) -> float:
        assert self.session.dry_run is not None
        if self.session.dry_run.past_sleeps and timer.is_recorded:
            timer.error = None
        else:
            timer.perform()
        self._sort(timer)
        return 0 if timer.state is State.DONE else math.inf

    def _park(self) -> NoReturn:
        is_idle = not self.is_closing
        self.close(is_parking=True)
        self.session.check_journal()
        if self.replay.put_off:
            if not self.scope.call:
                self.replay.check(self.replay.put_off)
        elif not self.session.dry_run and not self.session.divergences:
            self._timers.record(self._timers.take_unrecorded())
            if is_idle:
                self._timers.wait_for_next(is_all=not any(one.state is State.SUSPENDED for one in self.pending))
        if isinstance(outer := self.scope.call, Call):  # A cancel of the task that runs this loop withdraws them.
            outer.unfinished += [step for call in self.pending for step in call.unfinished if step.saved]
        self.session.check()
        self.scope.suspend()

    def close(self, *, is_parking: bool = False) -> None:
        """Sees the running calls through, so that nothing writes to the journal after the pass, and ends the tasks."""
        may_withdraw = not (is_parking or self.is_closing or self.scope.suspended)
        self._is_closing = True
        with self.replay.changed:
            for call in self._running:
                call.is_abandoned |= call.kind is Kind.JOB and not call.has_gone_live
            self.replay.changed.notify_all()
        while (may_withdraw and self._withdraw_next()) or self._running or self._is_clerk_busy:
            self._run_slice(0 if self._returned else None)
            self._take_stock()
        self._end_tasks()
        if may_withdraw:
            waiting.give_back_signals(self.session)

    def _end_tasks(self) -> None:
        """Each may close what it has open. One that takes too long over that is cancelled until it gives up."""
        started, told = time.monotonic(), set[Task]()
        while self.tasks and (waited := time.monotonic() - started) < 2 * CLEAR_UP_SECONDS:
            for task in self.tasks - told if waited < CLEAR_UP_SECONDS else list(self.tasks):
                told.add(task)
                task.cancel()
            self.loop.run_slice(0)
            if self.tasks:
                self.loop.run_slice(0.01)
