"""A task of an agent's own code, and what becomes of it if the agent returns first."""

from __future__ import annotations

import asyncio
import sys
import zlib
from collections.abc import Coroutine
from typing import Any, NoReturn

from waypost.runs import blame
from waypost.runs.engine.coroutines import stack
from waypost.runs.engine.coroutines.calls import Call
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.session import Session
from waypost.runs.errors import Recordable, describe
from waypost.runs.models import Reason

# A forgotten task that makes this many calls after the agent has returned is taken to be endless.
MOST_LATE_CALLS = 100
# The kinds of call that are no work, and may never end.
WAITS = ("signal", "ask", "child")
MAIN, GATHER, SHIELD = "run_until_complete", "gather", "shield"


def hash_in(scope: Scope) -> int:
    """For what that scope starts next. An address would order a set, such as `wait` returns, anew on each pass."""
    number = scope.memo["started"] = scope.memo.get("started", 0) + 1
    return zlib.crc32(scope.prefix.encode()) + number


class Task(asyncio.Task[Any]):
    # The function of asyncio's that last waited for it, such as "gather", and how many tasks had failed by then.
    _asker, _failures = "", 0
    _is_heard = False
    # The coroutine that it was given.
    body: object = None
    # The plain call that it waits for. Its stack is gone, and the next pass builds it again.
    left_at: asyncio.Future[Any] | None = None
    # The turn of its latest plain call.
    turn: asyncio.Future[Any] | None = None

    def __init__(
        self, coro: Coroutine[Any, Any, Any], tasks: Tasks, number: int, origin: stack.Origin, **options: Any
    ) -> None:
        self._tasks, self._hash, self.origin = tasks, number, origin
        self._starter = asyncio.current_task(options["loop"])
        self._late_calls: set[Call] = set()
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self._hash

    def add_done_callback(self, fn: Any, /, **options: Any) -> None:
        # Any other callback, such as one that logs, does not mean that somebody waits.
        caller = sys._getframe(1)
        if caller.f_globals.get("__name__", "").startswith("asyncio.") and self._asker not in (MAIN, SHIELD):
            self._asker, self._failures = caller.f_code.co_name, self._tasks.failures
        super().add_done_callback(fn, **options)

    def cancel(self, msg: Any = None) -> bool:
        """A task that unwinds from a plain call has not really ended, and replay needs those that it would cancel."""
        asker = asyncio.current_task(self.get_loop())
        return not (isinstance(asker, Task) and asker.left_at) and super().cancel(msg)

    def __await__(self) -> Any:
        self._is_heard = True
        return super().__await__()

    def result(self) -> Any:
        self._is_heard = True
        return super().result()

    def exception(self) -> BaseException | None:
        self._is_heard = True
        return super().exception()

    @property
    def is_main(self) -> bool:
        return self._asker == MAIN

    def note_failure(self, error: BaseException) -> None:
        self._tasks.failures += 1
        self._tasks.has_failed |= self.is_main
        if isinstance(error, Exception) and self.origin.who == stack.USER and not self._asker:
            self._tasks.failed.append((self, error))
            if not isinstance(error, Recordable):
                self._tasks.session.background.append(lambda _: self.unheard(error))

    def unheard(self, error: BaseException) -> str:
        """The words for its error, unless something has asked for its outcome."""
        if self._is_heard or self._asker:
            return ""
        line = blame.raised_at(error, self._tasks.session.agent.function)
        return f"A task that nothing awaits raised{line} {describe(error)}. A developer must fix or catch that."

    def _head(self) -> Task:
        """The task whose fate it shares."""
        task = self
        while task._asker != SHIELD and isinstance(task._starter, Task) and not task._starter.done():
            task = task._starter
        return task

    def may_finish(self, call: Call) -> bool:
        """After the agent has ended. One that was forgotten, or clears up after a cancel, goes on while it works."""
        head = self._head()
        is_work = call.last_step is not None and call.last_step.kind not in WAITS and head.origin.who == stack.USER
        if call.is_cancelled or not (call.is_action or is_work):
            return False
        if not head.cancelling():
            if self._tasks.has_failed:
                return False
            # Either may have been given up, or be meant to go on.
            if head._asker == SHIELD:
                head._block("is shielded, and still at work")
            if head._asker == GATHER and head._failures == self._tasks.failures:
                head._block("is in a gather that it never awaited to its end")
            if head._asker:
                return False
        self._late_calls.add(call)
        if len(self._late_calls) > MOST_LATE_CALLS:
            head._block(f"has made {MOST_LATE_CALLS} more calls, and goes on")
        return True

    def _block(self, problem: str) -> NoReturn:
        self._tasks.session.halt(
            Reason.ERROR,
            f"The agent has come to its end, but a task that it started{self.origin.line} {problem}. "
            "A developer must await or cancel that; then an operator can resume.",
        )


class Tasks(set[Task]):
    """Those of one loop that have yet to end."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        # How many have raised, those that nothing awaited as they did, and whether the main one has.
        self.failures, self.failed, self.has_failed = 0, list[tuple[Task, Exception]](), False

    def block_on_stall(self) -> NoReturn:
        """Each waits for another, as at `queue.join()` once the workers have died."""
        line = next((blame.waiting_at(task.body, self.session.agent.function) for task in self if task.is_main), "")
        cause = next(filter(None, (task.unheard(error) for task, error in self.failed)), "A developer must fix that.")
        self.session.halt(
            Reason.ERROR,
            f"The agent's code{line} waits for something that no task or call will bring. {cause} "
            "Then an operator can resume.",
        )
