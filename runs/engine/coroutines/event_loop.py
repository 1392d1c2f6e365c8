"""The event loop of an agent's own code. It gives each task a scope, and makes timers and threads durable calls."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import SyncToAsync

from waypost.runs import blame, context
from waypost.runs.engine.coroutines import stack
from waypost.runs.engine.coroutines.calls import Call, Kind
from waypost.runs.engine.coroutines.driver import Driver
from waypost.runs.engine.coroutines.slices import SlicedLoop
from waypost.runs.engine.coroutines.tasks import Task, hash_in
from waypost.runs.engine.coroutines.timers import Handle, Timer
from waypost.runs.engine.interrupts import HandingOver, Suspend
from waypost.runs.engine.scope import Scope
from waypost.runs.guard import database

T = TypeVar("T")

# The scope that tasks share, where a framework's adapter has asked for that.
shared_scope = contextvars.ContextVar[Scope | None]("waypost_shared_scope", default=None)
# It runs a hook in a task, and copies that task's variables, the scope among them, back into the caller's.
SHARES_SCOPE = "pydantic_ai"


class Outcome(asyncio.Future[Any]):
    """Cancelling it asks the call to stop. If that comes too late, the task gets the result, and then the cancel."""

    def __init__(self, driver: Driver, call: Call) -> None:
        super().__init__(loop=driver.loop)
        self._hash = hash_in(call.scope) if call.kind is Kind.JOB else id(self)
        self.call, self.task, self._driver = call, asyncio.current_task(driver.loop), driver
        self._cancels = self.task.cancelling() if self.task else 0
        self._message: Any = None
        self._made_at = driver.loop.time()  # For a plain call, that is when it ended.
        driver.add(call, self.hand_over)

    def __hash__(self) -> int:
        return self._hash

    def cancel(self, msg: Any = None) -> bool:
        if self.done() or self._driver.is_closing:
            return super().cancel(msg)
        self._message = msg
        self._driver.cancel(self.call)
        return True

    def hand_over(self) -> None:
        call = self.call
        if call.is_withdrawn or call.is_abandoned:
            super().cancel(self._message)
            return
        if call.is_cancelled:
            self.cancel_later()
        if call.kind is not Kind.PLAIN:
            call.scope.follow(call.view)
        self._driver.loop.skip_to(self._made_at + (0 if call.kind is Kind.PLAIN else call.recorded_seconds))
        if call.error is None or (call.kind is Kind.PLAIN and not call.is_suspended):
            self.set_result(call.value)
        else:
            self.set_exception(RuntimeError(call.error) if isinstance(call.error, StopIteration) else call.error)

    def cancel_later(self) -> None:
        self._driver.when_idle.append(self._cancel_if_still_wanted)

    def _cancel_if_still_wanted(self) -> None:
        if (task := self.task) and not task.done() and task.cancelling() > self._cancels:
            task.uncancel()
            task.cancel(self._message)


class DurableLoop(SlicedLoop):
    """For anything but an agent's own code, it is a loop like any other."""

    def __init__(self) -> None:
        super().__init__()
        self._driver: Driver | None = None

    def _place(self) -> tuple[Driver, Scope] | None:
        if (scope := context.own_scope()) is None:
            return None
        if not self.is_running() and not (self._driver and self._driver.scope is scope):
            self._let_go()
            self._driver = Driver(self, scope)
            scope.memo.setdefault("wind up", []).append(partial(self._let_go, self._driver))
        return (self._driver, scope) if self._driver and self._driver.session is scope.session else None

    def _let_go(self, only: Driver | None = None) -> None:
        if self._driver and only in (None, self._driver):
            self._driver.close()
            self._driver = None

    def close(self) -> None:
        if not self.is_running():
            self._let_go()
        super().close()

    def drop_tasks(self) -> None:
        """As when the run parks: nothing is withdrawn, and the next pass takes them up again."""
        if self._driver:
            self._driver.close(is_parking=True)

    def stop(self) -> None:
        if self._driver is None:
            return super().stop()
        self._driver.is_finishing = True
        self.lose_patience()

    def run_forever(self) -> None:
        if self.is_running():
            raise RuntimeError("This event loop is already running")
        if (place := self._place()) is None:
            self._let_go()
            return super().run_forever()
        driver = place[0]
        driver.is_finishing = False
        driver.scope.check()
        driver.is_in_transaction = database.is_in_users_transaction(driver.session)
        driver.tasks.has_failed = False
        driver.run_until(lambda: driver.is_finishing and not _has_forgotten_work(driver))

    def create_task(self, coro: Any, **options: Any) -> Any:
        if not asyncio.iscoroutine(coro) or (place := self._place()) is None:
            return super().create_task(coro, **options)
        (driver, scope), is_running = place, self.is_running()
        origin, number = stack.origin(scope.session.agent.function) if is_running else stack.Origin(), hash_in(scope)
        # Before Python 3.12 `wait_for` makes a task, and a run's keys should outlast an upgrade.
        is_apart = "wait_for" not in origin.through and origin.who != SHARES_SCOPE and shared_scope.get() is not scope
        if is_running and is_apart:
            scope = scope.beside(_named("task", origin.who), driver.scope)
        task = Task(_in_scope(coro, driver, scope), driver.tasks, number, origin, loop=self, **options)
        task.body = coro
        driver.tasks.add(task)

        def discard(_: object) -> None:
            driver.tasks.discard(task)
            # One that is cancelled before its start never gets to it.
            if inspect.iscoroutine(coro):
                coro.close()

        task.add_done_callback(discard)
        return task

    def call_soon(self, callback: Any, *args: Any, **options: Any) -> asyncio.Handle:  # type: ignore[override]
        """asyncio sets no timer for a timeout that is overdue from the start, which on another pass it may not be."""
        is_timeout = isinstance(getattr(callback, "__self__", None), asyncio.Timeout)
        timer = self._set_timer(self.time(), callback, args, options) if is_timeout else None
        return timer or super().call_soon(callback, *args, **options)

    def call_at(self, when: float, callback: Any, *args: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        return self._set_timer(when, callback, args, options) or super().call_at(when, callback, *args, **options)

    def _set_timer(self, when: float, callback: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Handle | None:
        """None unless the agent's own code asks for it."""
        place = self._place() if self.is_running() else None
        origin = place and stack.origin(place[1].session.agent.function, relays=stack.RELAYS)
        if place is None or origin is None or origin.who != stack.USER:
            return None
        driver, scope = _open(place)
        own = scope.beside(_named("task", origin.relay), driver.scope) if origin.relay else scope
        timer = Timer(own, driver.replay, "sleep" in origin.through, self.really(when))
        handle = Handle(when, self, lambda: None if driver.is_closing else driver.cancel(timer))
        variables, made_at = options.get("context") or contextvars.copy_context(), self.time()

        def ring() -> None:
            if not handle.cancelled():
                self.skip_to(max(when, made_at + timer.recorded_seconds))
                callback(*args)

        timer.shares_scope = shared_scope.get() is scope
        driver.add(timer, lambda: self.call_soon(ring, context=variables))
        return handle

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        place = self._place() if executor in (None, SyncToAsync.single_thread_executor) else None
        if place is None or place[0].is_in_transaction:
            return super().run_in_executor(executor, func, *args)
        driver, scope = place
        own = scope.beside(_named("thread", stack.origin(scope.session.agent.function).who), driver.scope)

        def job(view: Scope) -> Any:
            with context.standing_in(view, scope):
                return func(*args)

        if driver.is_closing:
            # It may be clearing up, and so it runs. Its first durable call ends it.
            own.suspended = True
            return super().run_in_executor(executor, job, own)
        return Outcome(
            driver, Call(Kind.JOB, own, driver.replay, blame.with_this_line(job, scope.session.agent.function))
        )

    def begin(self, kind: Kind, work: Callable[[Scope], Any]) -> Outcome:
        place = self._place()
        assert place is not None
        driver, scope = _open(place)
        call = Call(kind, scope, driver.replay, work)
        call.shares_scope = shared_scope.get() is scope
        return Outcome(driver, call)

    def call_plainly(self, what: Callable[[], T]) -> T:
        if (place := self._place()) is None:
            return super().call_plainly(what)
        driver, scope = _open(place)
        self.skip_alone_to(made_at := self.time())  # For the loops that it starts.
        call, task = Call(Kind.PLAIN, scope, driver.replay, lambda _: what()), asyncio.current_task()
        call.shares_scope = shared_scope.get() is scope
        driver.threads.wait_for(call.perform)
        self.skip_alone_to(made_at + call.recorded_seconds)
        scope.follow(call.view)
        if call.is_suspended:
            # Going on with the others is safe only if leaving this task changes nothing, as releasing a lock would,
            # or if they only replay.
            if isinstance(task, Task) and (driver.replay.put_off or not stack.would_clean_up()):
                task.left_at = Outcome(driver, call)
            else:
                driver.stand_still()
        elif call.position is not None and isinstance(task, Task):
            task.turn = Outcome(driver, call)
        if call.error is not None:
            raise call.error
        return call.value


def _named(what: str, origin: str) -> str:
    """Each library's are counted apart, so that those it starts on some passes only do not shift the others."""
    return f"{what}:{origin}" if origin else what


def _open(place: tuple[Driver, Scope]) -> tuple[Driver, Scope]:
    if place[0].is_closing:
        place[1].check()
        raise Suspend
    if place[0].is_in_transaction:
        place[1].refuse("makes a durable call inside a transaction", "Move the transaction into a step or a tool")
    return place


def _has_forgotten_work(driver: Driver) -> bool:
    outcomes = (getattr(hand_over, "__self__", None) for hand_over in driver.pending.values())
    return any(
        isinstance(one, Outcome) and isinstance(one.task, Task) and one.task.may_finish(one.call) for one in outcomes
    )


async def _in_scope(coro: Coroutine[Any, Any, T], driver: Driver, scope: Scope) -> T:
    task: Any = asyncio.current_task()
    stack.task_origin.set(task.origin.who)
    with context.entered(scope):
        try:
            try:
                return await coro
            finally:
                if (last := task.left_at or task.turn) and not driver.is_closing:
                    await last
        except BaseException as error:
            # Whoever awaits this task must not learn that the pass is ending.
            if driver.is_closing:
                driver.loop.lose_patience()
                raise asyncio.CancelledError from None
            if not isinstance(error, HandingOver):
                task.note_failure(error)
            raise
