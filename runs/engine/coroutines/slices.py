"""An event loop that can be run until it is idle, and that knows whether anything outside may yet wake it."""

import asyncio
import selectors
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

from waypost.runs import awaiting, context

# A task that polls with `sleep(0)` never lets the loop be idle.
MOST_TURNS = 1000
LONGEST_WAIT = 3600

# True for the loop itself, and for none of its callbacks, which have contexts of their own.
_keeps_real_time = ContextVar("waypost_keeps_real_time", default=False)
# What a task has skipped ahead of its turn, by a plain call. The tasks and loops that it starts inherit that.
_own_skip = ContextVar("waypost_own_skip", default=0.0)


class _Selector(selectors.DefaultSelector):
    """A loop asks it to wait only when nothing is ready to run."""

    loop: "SlicedLoop"

    def __init__(self) -> None:
        super().__init__()
        self.of_agent: set[int] = set()

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        key = super().register(fileobj, events, data)
        if hasattr(self, "loop") and context.own_scope():
            self.of_agent.add(key.fd)
        return key

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        self.of_agent.discard((key := super().unregister(fileobj)).fd)
        return key

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return self.loop.poll(super().select, timeout)


class SlicedLoop(awaiting.Loop):
    _skipped = 0.0

    def __init__(self) -> None:
        super().__init__(selector := _Selector())
        selector.loop, self._sockets = self, selector.of_agent
        self._real_timers = WeakSet[asyncio.TimerHandle]()
        self._in_executors = WeakSet[asyncio.Future[Any]]()
        self._turns: int | None = None
        self._patience: float | None = 0
        self._after_waiting: Callable[[], None] = lambda: None
        self._is_busy = False
        # For how long the last slice waited, if nothing came.
        self.quiet_for = 0.0

    def time(self) -> float:
        """Code that has slept or waited an hour finds this clock an hour on, though replay takes no time."""
        return time.monotonic() + (0 if _keeps_real_time.get() else self._skipped_here())

    def skip_to(self, moment: float) -> None:
        self._skipped = max(self._skipped, moment - time.monotonic())

    def skip_alone_to(self, moment: float) -> None:
        _own_skip.set(max(self.time(), moment) - time.monotonic())

    def really(self, moment: float) -> float:
        """By `time.monotonic`."""
        return moment - self._skipped_here()

    def _skipped_here(self) -> float:
        return max(self._skipped, _own_skip.get())

    def run_slice(self, patience: float | None, after_waiting: Callable[[], None] = lambda: None) -> None:
        """Waits at most that long for something to happen, and runs until nothing more is ready."""
        self._turns, self._patience, self._after_waiting = 0, patience, after_waiting
        self.quiet_for, token = 0, _keeps_real_time.set(True)
        try:
            super().run_forever()
        finally:
            _keeps_real_time.reset(token)
            self._turns = None

    def lose_patience(self) -> None:
        self._patience = 0

    def poll(self, select: Callable[[float | None], list[Any]], timeout: float | None) -> list[Any]:
        if self._turns is None:
            return select(timeout)
        self._turns += 1
        self._is_busy = timeout == 0
        if self._turns > MOST_TURNS or (not self._is_busy and self._patience == 0):
            super().stop()
            return []
        if self._is_busy:
            return select(0)
        patience, self._patience = self._patience, 0
        events = select(min(one for one in (timeout, patience, LONGEST_WAIT) if one is not None))
        self.quiet_for = 0 if events or timeout is not None else patience or 0
        self._after_waiting()
        return events

    def call_at(self, when: float, callback: Any, *args: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        handle = super().call_at(self.really(when), callback, *args, **options)
        if context.own_scope():
            self._real_timers.add(handle)
        return handle

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future = super().run_in_executor(executor, func, *args)
        if context.own_scope():
            self._in_executors.add(future)
        return future

    def may_be_woken_before(self, moment: float) -> bool:
        """By what the agent's own code has under way apart from durable calls, such as a read or a library's pause."""
        now = time.monotonic()
        return (
            self._is_busy
            or bool(self._sockets)
            or any(not future.done() for future in self._in_executors)
            or any(now < timer.when() < moment and not timer.cancelled() for timer in self._real_timers)
        )
