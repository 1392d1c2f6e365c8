"""Writes on behalf of a run's owner.

Each write starts with the fence: an UPDATE of the run's row that names the owner's epoch. It fails once the lease has
moved, and it holds the row until commit, so that a new owner loads everything that the old one managed to write.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any, TypeVar

from django.db import Error as DatabaseError
from django.db import InterfaceError, OperationalError, connection, transaction

from waypost.runs import conf
from waypost.runs.context import logged, unchecked
from waypost.runs.database import clock, prepared
from waypost.runs.database.sql import IDLE_LIMIT, idle_limit, limit_idling
from waypost.runs.engine.interrupts import Interrupt, JournalError, LeaseLost
from waypost.runs.engine.watch import IN_WAYPOST, Host
from waypost.runs.errors import describe
from waypost.runs.models import Run

T = TypeVar("T")
Row = tuple[Any, ...]

# A result in hand is worth a long wait for the database: without it, a person may have to decide.
PATIENCE_SECONDS = 900
IDLED_TOO_LONG = "25P03"
NOW = "(statement_timestamp() + %(offset)s)"
FENCE_COLUMNS = 4

logger = logging.getLogger(__name__)


def fence(changes: str = "", condition: str = "", before: str = "") -> str:
    """The first part of a fenced statement, whose result must begin with the columns of `fence`."""
    return f"""
    WITH {before}fence AS (
        UPDATE waypost_run SET writes = %(next_write)s, lease_until = {NOW} + %(lease)s,
            journal_seconds = %(journal_seconds)s {changes}
        WHERE id = %(run)s AND epoch = %(epoch)s AND writes = %(last_write)s {condition}
        RETURNING id, stop <> '' OR paused AS called_off, woken, {NOW} AS now
    )"""


def _is_passing(error: Exception) -> bool:
    # Class 54 is a limit of PostgreSQL's, which waiting does not lift.
    state = str(getattr(error.__cause__, "sqlstate", ""))
    return state == IDLED_TOO_LONG or (
        isinstance(error, OperationalError | InterfaceError) and not state.startswith("54")
    )


FENCE_ONLY = fence(condition=f"AND {IDLE_LIMIT} IS NOT NULL") + " SELECT * FROM fence"
# The count is taken before the run's own row is updated, so the parent is locked first.
PARENT = (
    f"SELECT count(*) FROM (SELECT {IDLE_LIMIT} FROM waypost_run WHERE id = %(parent)s FOR NO KEY UPDATE) AS parent"
)
FENCE_BELOW_PARENT = fence(condition=f"AND ({PARENT}) = 1") + " SELECT * FROM fence"


class Journal:
    def __init__(self, run: Run, host: Host, fail: Callable[[Interrupt], None]) -> None:
        self.run = run
        self.host = host
        self.seconds = run.journal_seconds
        self.called_off = bool(run.stop or run.paused)
        self.woken = False
        # The database's time at the latest write.
        self.now = run.changed_at
        self._fail = fail
        self._lease = conf.lease()
        self._writes = run.writes
        self.lock = threading.RLock()
        self._fenced_thread: int | None = None

    @property
    def is_in_transaction(self) -> bool:
        """Whether this thread is inside a transaction of ours, which does the fencing and the retrying."""
        return self._fenced_thread == threading.get_ident()

    def statement(self, sql: str, values: dict[str, Any], numbered: Callable[[int], None] | None = None) -> bool:
        """Commits one fenced statement. False if a condition that was added to its fence did not hold.

        `numbered` learns its place among the run's writes before any later one can be made.
        """
        return self.returning(sql, values, numbered) is not None

    def returning(self, sql: str, values: dict[str, Any], numbered: Callable[[int], None] | None = None) -> Row | None:
        """As `statement`, with the columns that follow the fence's. They are empty if the server's answer was lost."""

        def attempt() -> Row | None:
            if row := self._execute(sql, values, self._writes + self.is_in_transaction):
                return row[FENCE_COLUMNS:]
            return () if not self.is_in_transaction and self._committed_earlier() else None

        with nullcontext() if self.is_in_transaction else self._writing():
            if numbered:
                numbered(self._writes + 1)
            if self.is_in_transaction:
                return attempt()
            row = self._persist(attempt)
            self._writes += row is not None
            return row

    def write_uncounted(self, sql: str, values: dict[str, Any]) -> None:
        """Commits a fenced statement that may be lost or made twice, and so does not count as a write."""
        with self._writing():
            self._persist(lambda: self._execute(sql, values, self._writes, counts=False) or self._committed_earlier())

    def transaction(self, work: Callable[[], T], *, may_end_run: bool = False) -> T:
        """Commits `work` behind the fence. It may be run again after a lost connection, so it must only write rows."""
        results: list[T] = []
        first = FENCE_BELOW_PARENT if may_end_run and self.run.parent_id else FENCE_ONLY

        def attempt() -> T:
            with transaction.atomic():
                if self._execute(first, {"parent": self.run.parent_id}, self._writes):
                    results.append(self._behind_fence(work))
                else:
                    self._committed_earlier()
            return results[-1]

        if self.is_in_transaction:
            return work()
        with self._writing():
            result = self._persist(attempt)
            self._writes += 1
            return result

    def read(self, query: Callable[[], T]) -> T:
        """Runs something that needs no fence and is safe to repeat."""
        if self.is_in_transaction:
            return query()
        with self._shielded():
            return self._persist(query)

    def catch_up(self) -> None:
        """After a write whose fate is unknown."""
        self._writes = self.read(Run.objects.filter(id=self.run.id).values_list("writes", flat=True).get)

    @contextmanager
    def shared_transaction(self, timeout: timedelta) -> Iterator[Callable[[Callable[[], None]], None]]:
        """A transaction that user code writes in first. It yields the function that adds the journal's part."""
        held, committed = False, threading.Event()

        def finish(work: Callable[[], None]) -> None:
            nonlocal held
            held = self.lock.acquire()
            with self._shielded():
                if not self._execute(FENCE_ONLY, {}, self._writes):
                    raise LeaseLost
                self._behind_fence(work)

        try:
            with self.host.holding_connection(), transaction.atomic():
                limit_idling(timeout + conf.lease())
                transaction.on_commit(committed.set)
                yield finish
        except Exception as error:
            if committed.is_set():
                logger.exception("An on_commit hook of an atomic tool failed.", extra=logged(self.run))
                self._writes += held
                return
            if not held or not _is_passing(error):
                raise
            # Whether it committed is unknown here, and plain to whoever replays the run.
            with self._shielded():
                raise JournalError(describe(error)) from error
        else:
            self._writes += held
        finally:
            if held:
                self.lock.release()

    def _behind_fence(self, work: Callable[[], T]) -> T:
        self._fenced_thread = threading.get_ident()
        try:
            return work()
        finally:
            self._fenced_thread = None

    def _execute(self, sql: str, values: dict[str, Any], last_write: int, *, counts: bool = True) -> Row | None:
        fenced = {
            "run": self.run.id,
            "epoch": self.run.epoch,
            "last_write": last_write,
            "next_write": self._writes + counts,
            "offset": clock.offset,
            "lease": self._lease,
            "idle": idle_limit(self._lease),
            "journal_seconds": self.seconds,
        }
        for row in prepared.rows(sql, values | fenced):
            _, self.called_off, self.woken, self.now = row[:FENCE_COLUMNS]
            return row
        return None

    def _committed_earlier(self) -> bool:
        """Why did the fence refuse? Raises if the lease is gone; True if this very write is already there."""
        row = Run.objects.filter(id=self.run.id, epoch=self.run.epoch).values_list("writes", "stop", "paused").first()
        if row is None:
            raise LeaseLost
        if row[0] < self._writes:
            raise JournalError("the database has lost some of this run's latest writes")
        self.called_off = bool(row[1] or row[2])
        self.now = clock.now()
        return row[0] > self._writes

    def _persist(self, attempt: Callable[[], T]) -> T:
        give_up, pause, again = time.monotonic() + PATIENCE_SECONDS, 0.02, False
        while True:
            try:
                return attempt()
            except DatabaseError as error:
                if not _is_passing(error) or connection.in_atomic_block or time.monotonic() > give_up:
                    raise
                if not again:
                    logger.warning(
                        "Run %s waits for the database: %s",
                        self.run.short_id,
                        str(error).strip(),
                        extra=logged(self.run),
                    )
                self.host.drop_broken_connection()
                time.sleep(pause)
                pause, again = min(pause * 2, 0.5), True

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._shielded():
            # A thread that queues for the lock must not sit on a connection that the lock's holder needs.
            if not self.lock.acquire(blocking=False):
                self.host.release_connection()
                self.lock.acquire()
            started = time.perf_counter()
            try:
                yield
            finally:
                self.seconds += time.perf_counter() - started
                self.lock.release()

    @contextmanager
    def _shielded(self) -> Iterator[None]:
        """Keeps the journal's troubles from the agent's `except Exception`, and its delays from the agent's timeout."""
        before, started = self.host.report(IN_WAYPOST), time.monotonic()
        try:
            with unchecked():
                yield
        except (LeaseLost, JournalError) as interrupt:
            self._fail(interrupt)
            raise
        except DatabaseError as error:
            failure = JournalError(describe(error), lasting=not _is_passing(error))
            self._fail(failure)
            raise failure from error
        finally:
            self.host.release_connection()
            delay = time.monotonic() - started if before.deadline and not before.writes else 0
            self.host.report(before._replace(deadline=before.deadline + delay))
