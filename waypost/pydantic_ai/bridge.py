"""Lets an event loop make durable calls. The engine is synchronous, and Django refuses queries on a loop's thread."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from django.db import DEFAULT_DB_ALIAS, connection, connections

from waypost.runs import context
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.watch import Activity

T = TypeVar("T")

# A call's key counts the calls before it, so those that tasks start together are made in the order they were started.
_turns: WeakValueDictionary[tuple[Scope, asyncio.AbstractEventLoop], asyncio.Lock] = WeakValueDictionary()


class Bridge:
    """One durable call, made on a thread of its own while the loop stays free to run the call's body."""

    def __init__(self, what: str) -> None:
        self.scope: Scope = context.scope(what)
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()

    async def run(self, work: Callable[[], T]) -> T:
        async with _turns.setdefault((self.scope, self._loop), asyncio.Lock()):
            # A task can outlive its pass, because run_sync keeps its loop for the thread's next run.
            self.scope.check()
            if self.scope.ended:
                raise asyncio.CancelledError
            return await self._run(work)

    async def _run(self, work: Callable[[], T]) -> T:
        session = self.scope.session
        session.host.report(Activity())
        with ThreadPoolExecutor(1) as pool:
            done = asyncio.wrap_future(pool.submit(self._context.copy().run, self._on_thread, work))
            try:
                return await asyncio.shield(done)
            finally:
                # A call that has begun is seen through, so that nothing writes to the journal after the pass.
                while not done.done():
                    with suppress(asyncio.CancelledError):
                        await asyncio.wait([done])
                done.exception()
                session.back_in_agent_code()

    def wait(self, body: Callable[[], Awaitable[T]]) -> T:
        """From the call's thread: runs the body on the loop, where the agent's clients and sessions live."""
        place = context.place()

        async def in_place() -> T:
            with context.entered(place):
                return await body()

        running: Future[T] = self._context.copy().run(asyncio.run_coroutine_threadsafe, in_place(), self._loop)
        return running.result()

    def _on_thread(self, work: Callable[[], Any]) -> Any:
        session = self.scope.session
        if borrowed := session.enclosing:
            borrowed.inc_thread_sharing()
            connections[DEFAULT_DB_ALIAS] = borrowed
        try:
            with session.host.thread(session.run), context.entered(self.scope):
                return work()
        finally:
            borrowed.dec_thread_sharing() if borrowed else connection.close()
