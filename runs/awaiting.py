"""Lets the engine, which is plain code, call a user's `async def`, and lets that call plain code in turn."""

import asyncio
import contextvars
import functools
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import SyncToAsync

from waypost.runs import blame, context

P = ParamSpec("P")
T = TypeVar("T")

# For `asyncio.to_thread` in the steps and tools of all of a worker's runs.
SHARED_THREADS = 256

# In the thread of an awaited call: the loop of the task that awaits it.
runs_loop = contextvars.ContextVar[asyncio.AbstractEventLoop | None]("waypost_runs_loop", default=None)
_caller = contextvars.ContextVar["_Caller | None"]("waypost_caller", default=None)
_starting = threading.Lock()


class Interrupted(BaseException):
    """The function was stopped, because the task that awaited its call was cancelled."""


class _Caller(Executor):
    """The thread that waits for a coroutine. It does that one's queries, on the call's connection and transaction."""

    def __init__(self) -> None:
        self.is_waiting = True
        # One for each piece of its work that is under way on another thread.
        self.elsewhere: set[threading.Event] = set()
        self._work = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]()

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        self._work.put((future := Future[T](), functools.partial(function, *args, **kwargs)))
        return future

    def on_other_thread(self, function: Callable[..., T], *args: Any) -> T:
        self.elsewhere.add(ended := threading.Event())
        try:
            return function(*args)
        finally:
            self.elsewhere.remove(ended)
            ended.set()

    def release(self) -> None:
        self.is_waiting = False
        self._work.put(None)

    def serve(self) -> None:
        session = context.session()
        while item := self._work.get():
            future, work = item
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
            if session:
                session.host.release_connection()


class Loop(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> asyncio.Future[T]:  # type: ignore[override]
        if executor is SyncToAsync.single_thread_executor and (caller := _caller.get()) and caller.is_waiting:
            executor, session = caller, context.session()
            func = blame.with_this_line(func, session.agent.function) if session else func
        elif executor is None or executor is SyncToAsync.single_thread_executor:
            func = functools.partial(closing_connections, func)
            func = functools.partial(caller.on_other_thread, func) if (caller := _caller.get()) else func
        return super().run_in_executor(executor, func, *args)

    def call_plainly(self, what: Callable[[], T]) -> T:
        """Runs code that Django would refuse on a loop's thread. The loop stands still meanwhile."""
        caller = _caller.get()
        return caller.submit(contextvars.copy_context().run, what).result() if caller and caller.is_waiting else what()


def closing_connections(function: Callable[..., T], *args: Any) -> T:
    from django.db import connections

    try:
        return function(*args)
    finally:
        connections.close_all()


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def off_loop(function: Callable[P, T]) -> Callable[P, T]:
    """For a plain function of ours that async code may call too."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if isinstance(loop := running_loop(), Loop):
            return loop.call_plainly(functools.partial(function, *args, **kwargs))
        return function(*args, **kwargs)

    return call


def finish(awaitable: Awaitable[T], own_loop: bool | None = None) -> T:
    """Waits for the function of a step or tool, or for one of its options.

    They share one loop, so that a module's async client serves every run. But a function that was made inside another
    may hold what belongs to the loop of its run, and so it goes there.
    """
    if own_loop is None:
        own_loop = "<locals>" in getattr(awaitable, "__qualname__", "")
    with _starting:
        loop = (own_loop and runs_loop.get()) or _shared_loop()
    caller, place = _Caller(), context.place()
    value: Any = None
    error: BaseException | None = None
    task: asyncio.Task[None] | None = None
    is_interrupted = False

    async def run() -> None:
        nonlocal value, error
        _caller.set(caller)
        try:
            value = await awaitable
        except BaseException as raised:
            error = Interrupted() if is_interrupted and isinstance(raised, asyncio.CancelledError) else raised
        caller.release()

    def start() -> None:
        nonlocal task
        task = asyncio.Task(run(), loop=loop)

    def interrupt() -> None:
        nonlocal is_interrupted
        if task and isinstance(place, context.InCall) and not place.has_written:
            is_interrupted = task.cancel()

    def abort() -> None:
        if task and isinstance(place, context.InCall) and task.cancel():
            place.stopping.was_forced = True

    loop.call_soon_threadsafe(start)
    if isinstance(place, context.InCall):
        # Each a turn later, so that the task has begun.
        place.abort = lambda: loop.call_soon_threadsafe(loop.call_soon, abort)
        if place.cancelled:
            place.cancelled.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.call_soon, interrupt))
    caller.serve()
    if isinstance(place, context.InCall):
        place.abort = None
        # A thread cannot be cancelled, and may still send. The call's timeout must go on watching over it.
        for ended in list(caller.elsewhere) if place.stopping and (place.may_write or place.has_written) else ():
            ended.wait()
    if error is not None:
        raise error
    return value


@functools.cache
def _shared_loop() -> Loop:
    loop = Loop()
    loop.set_default_executor(ThreadPoolExecutor(SHARED_THREADS))

    def serve() -> None:
        while True:
            # asyncio lets a task's `sys.exit()` out of the loop.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    contextvars.Context().run(threading.Thread(target=serve, name="async calls", daemon=True).start)
    return loop


os.register_at_fork(after_in_child=_shared_loop.cache_clear)
