"""The threads on which a pass makes its tasks' calls."""

import contextvars
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from django.db import DEFAULT_DB_ALIAS, connections

from waypost.runs.engine.session import Session
from waypost.runs.engine.watch import IN_WAYPOST, Activity


class Threads:
    """As many as are asked for at once. They end with the pass."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._work = queue.SimpleQueue[tuple[Callable[[], object], Callable[[], object]] | None]()
        self._idle = threading.Semaphore(0)
        self._threads: list[threading.Thread] = []
        self._guests, self._counting = Counter[int](), threading.Lock()
        if session.enclosing:
            session.closing.enter_context(session.enclosing.execute_wrapper(self._in_turn))
        session.closing.callback(self._close)

    @classmethod
    def of(cls, session: Session) -> "Threads":
        return session.memo.get("threads") or session.memo.setdefault("threads", cls(session))

    def start(self, work: Callable[[], object], then: Callable[[], object]) -> None:
        """`work` raises nothing. `then` is called once the thread is free for more."""
        if not self._idle.acquire(blocking=False):
            self._threads.append(thread := threading.Thread(target=self._serve, name="call", daemon=True))
            contextvars.Context().run(thread.start)
        self._work.put((work, then))

    def wait_for(self, work: Callable[[], object]) -> None:
        """Its time is not counted as that of the agent's own code."""
        done = Future[None]()
        self._session.host.report(IN_WAYPOST)
        self.start(work, lambda: done.set_result(None))
        done.result()
        self._session.back_in_agent_code()

    def _serve(self) -> None:
        session = self._session
        with self._attached():
            while item := self._work.get():
                session.back_in_agent_code()
                item[0]()
                session.host.release_connection()
                session.host.report(IN_WAYPOST)
                self._idle.release()
                item[1]()

    @contextmanager
    def as_guest(self, starters: tuple[int, ...]) -> Iterator[None]:
        """Lets a framework's own thread make calls. Their time is not counted against the threads that wait for it."""
        host = self._session.host
        with self._counting:
            self._guests.update(starters)
            for thread in starters:
                host.report_for(thread, IN_WAYPOST)
        try:
            with self._attached():
                self._session.back_in_agent_code()
                yield
        finally:
            with self._counting:
                self._guests.subtract(starters)
                deadline = time.monotonic() + self._session.step_timeout.total_seconds()
                for thread in (one for one in starters if not self._guests[one]):
                    host.report_for(thread, Activity(deadline=deadline))

    @contextmanager
    def _attached(self) -> Iterator[None]:
        session = self._session
        if borrowed := session.enclosing:
            borrowed.inc_thread_sharing()
            connections[DEFAULT_DB_ALIAS] = borrowed
        try:
            with session.host.thread(session.run):
                yield
        finally:
            if borrowed:
                del connections[DEFAULT_DB_ALIAS]
                borrowed.dec_thread_sharing()
            connections.close_all()

    def _in_turn(self, execute: Callable[..., object], *arguments: object) -> object:
        with self._session.journal.lock:
            return execute(*arguments)

    def _close(self) -> None:
        for _ in self._threads:
            self._work.put(None)
        for thread in self._threads:
            thread.join()
