"""The ways onto the durable loop, and from it into the engine."""

import asyncio
import contextvars
import functools
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from asgiref.sync import AsyncToSync
from wrapt import wrap_function_wrapper

from waypost.runs import awaiting, context
from waypost.runs.engine.coroutines.calls import Kind
from waypost.runs.engine.coroutines.event_loop import DurableLoop, shared_scope
from waypost.runs.engine.coroutines.threads import Threads
from waypost.runs.engine.interrupts import HandingOver
from waypost.runs.engine.scope import Scope
from waypost.runs.errors import Recordable

T = TypeVar("T")

ENDINGS = (Recordable, HandingOver)


def run(result: Any, *, is_agent: bool = False) -> Any:
    """For what a function of the agent's own code has returned: runs it to its end if that function is async."""
    if not inspect.isawaitable(result):
        return result
    if (scope := context.own_scope()) is None:
        return awaiting.finish(result)
    if awaiting.running_loop() is None:
        return _run(result, is_agent)
    # A test may run inside another loop, which Playwright's plain API leaves behind.
    outcome, variables = Future[Any](), contextvars.copy_context()

    def elsewhere() -> None:
        try:
            with context.entered(scope):
                outcome.set_result(_run(result, is_agent))
        except BaseException as error:
            outcome.set_exception(error)

    Threads.of(scope.session).wait_for(lambda: variables.run(elsewhere))
    return outcome.result()


def _run(awaitable: Awaitable[T], is_agent: bool) -> T:
    """As `asyncio.run`, which would turn Ctrl-C into a cancel, and so withdraw the run's calls."""
    loop = DurableLoop()
    try:
        main = asyncio.ensure_future(awaitable, loop=loop)
        try:
            loop.run_until_complete(main)
        except (Exception, asyncio.CancelledError, HandingOver) as error:
            if not main.done() or not (main.cancelled() or main.exception() is error):
                raise
            if is_agent and (bug := next((one for one in _leaves(error) if not isinstance(one, ENDINGS)), None)):
                loop.drop_tasks()  # The run only blocks, and after the fix they go on.
                raise bug from bug.__cause__
        if left := asyncio.all_tasks(loop):
            for task in left:
                task.cancel()
            loop.run_until_complete(asyncio.wait(left))
        loop.run_until_complete(loop.shutdown_asyncgens())
        return main.result()
    except BaseExceptionGroup as group:
        # A `TaskGroup` wraps what its tasks raise, though a rejection is still no bug.
        raise (group if group.split(ENDINGS)[1] else _leaves(group)[0]) from None
    finally:
        loop.close()


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for one in error.exceptions for leaf in _leaves(one)]
    return [error]


async def call(work: Callable[[Scope], T], *, abandon: bool = False, what: object = "A durable call") -> T:
    """Awaits plain engine code. That is tried as replay first, so it must do nothing before its first `LiveStep`.

    With `abandon`, which is for one step that writes nothing, a cancel does not wait for the call.
    """
    scope: Scope = context.scope(str(what))
    loop = asyncio.get_running_loop()
    if context.is_in_other_thread():
        scope.refuse(f"awaits {what} in a thread of its own", "Use a task, or asyncio.to_thread")
    if not isinstance(loop, DurableLoop):
        scope.refuse(f"awaits {what} on an event loop of its own", "Make the agent async, or use asyncio.run")
    outcome = loop.begin(Kind.ABANDONED_ON_CANCEL if abandon else Kind.AWAITED, work)
    try:
        return await outcome
    except asyncio.CancelledError:
        if not outcome.done() or outcome.cancelled():
            raise
        # The cancel came between the outcome and this task's turn to take it.
        outcome.cancel_later()
        return outcome.result()


@contextmanager
def one_scope(scope: Scope | None = None) -> Iterator[None]:
    """The tasks started inside count their calls in that scope, or the current one, in the order of making them."""
    if (scope := scope or context.own_scope()) is None:
        context.scope("An agent").refuse("runs an agent in a thread of its own", "Use a task, or each(concurrency=)")
    token = shared_scope.set(scope)
    try:
        with context.entered(scope):
            yield
    finally:
        shared_scope.reset(token)


@functools.cache
def install() -> None:
    """The loops that a plain agent's own code makes are durable too, be it through `asyncio.run` or a framework."""
    for module in (asyncio, asyncio.events):
        wrap_function_wrapper(module, "new_event_loop", _new_loop)
    wrap_function_wrapper(asyncio, "get_event_loop", _current_loop)
    wrap_function_wrapper(AsyncToSync, "__call__", _run_in_place)
    # `from asyncio import as_completed` has taken it already, since agents are loaded first.
    for module in list(sys.modules.values()):
        if inspect.getattr_static(module, "as_completed", None) is _as_completed.__wrapped__:
            module.as_completed = _as_completed  # type: ignore[attr-defined]


@functools.wraps(asyncio.as_completed)
def _as_completed(fs: Any, **options: Any) -> Any:
    """It would start coroutines in the order of their addresses, which is another on each pass."""
    if context.own_scope() and (loop := awaiting.running_loop()) and not inspect.isawaitable(fs):
        fs = [loop.create_task(one) if asyncio.iscoroutine(one) else one for one in dict.fromkeys(fs)]
    return _as_completed.__wrapped__(fs, **options)


def _run_in_place(wrapped: Callable[..., Any], caller: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """`async_to_sync` would take the coroutine to another thread."""
    if context.own_scope() and not awaiting.running_loop():
        return run(caller.awaitable(*args, **kwargs))
    return wrapped(*args, **kwargs)


def _new_loop(wrapped: Callable[[], Any], _: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    return DurableLoop() if context.own_scope() else wrapped()


def _current_loop(wrapped: Callable[[], Any], _: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if (scope := context.own_scope()) is None or awaiting.running_loop():
        return wrapped()
    if (loop := scope.memo.get("loop")) is None or loop.is_closed():
        loop = scope.memo["loop"] = DurableLoop()
        scope.memo.setdefault("wind up", []).append(loop.close)
    return loop
