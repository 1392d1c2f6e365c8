"""The process that runs agents, one thread per run. A supervisor starts it, watches it and renews its leases."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db import Error as DatabaseError

from waypost.runs import conf
from waypost.runs.declarations import registry
from waypost.runs.engine.execution import execute
from waypost.runs.engine.watch import Activity, Host
from waypost.runs.models import Run, Status
from waypost.runs.state import broker, lifecycle, routing
from waypost.runs.worker.board import Board

PULSE_SECONDS = 0.05
FULL_POLL_SECONDS = 0.02
# How long a process for one suspect run at a time stays when there is none.
ISOLATED_IDLE_SECONDS = 3

logger = logging.getLogger(__name__)


class _Stack(deque[Any]):
    def popleft(self) -> Any:
        return self.pop()


def reuse_warmest_connection(pool: Any) -> None:
    """The pool takes its connections in turn, so a lone run would meet cold caches and plans at every statement."""
    # It has no option for this. If its insides change, only the gain is lost.
    if pool and pool.closed and type(getattr(pool, "_pool", None)) is deque:
        pool._pool = _Stack()


class Executor(Host):
    def __init__(self, board: Board, owner: str, concurrency: int, pools: list[str], *, isolated: bool) -> None:
        self.board = board
        self.owner = owner
        self.concurrency = concurrency
        self.pools = pools
        self.isolated = isolated
        self.served = [(agent.name, agent.version) for agent in registry.agents()]
        self._runners = 0
        self._last_run = time.monotonic()
        self._lock = threading.Lock()
        self._local = threading.local()
        pool_size = connection.settings_dict["OPTIONS"].get("pool", {}).get("max_size", concurrency)
        reuse_warmest_connection(getattr(connection, "pool", None))
        self._connection_holders = threading.Semaphore(max(pool_size - 1, 1))

    def serve(self) -> None:
        """Returns once it was told to stop and every run is handed back."""
        if not self.isolated:
            threading.Thread(target=self._consume_nudges, name="celery", daemon=True).start()
        next_poll = 0.0
        while not (self.stopping and self._runners == 0):
            self.board.pulse()
            if (now := time.monotonic()) >= next_poll:
                # The poll is what makes a lost nudge, or all of Redis, cost only a moment.
                self.look_for_work()
                next_poll = now + conf.sweep_seconds()
            if self.isolated and not any(self.board.posts()) and now > self._last_run + ISOLATED_IDLE_SECONDS:
                self.stopping = True
            time.sleep(PULSE_SECONDS)

    def look_for_work(self) -> None:
        with self._lock:
            if self.stopping or self._runners >= self.concurrency:
                return
            self._runners += 1
        threading.Thread(target=self._run_until_queue_is_empty, name="runner", daemon=True).start()

    def _run_until_queue_is_empty(self) -> None:
        try:
            while not self.stopping and (run := self._claim()):
                if getattr(run, "others_queued", True):
                    self.look_for_work()
                execute(run, self)
                self._last_run = time.monotonic()
        except DatabaseError as error:
            logger.debug("No run was claimed: %s", error)
            self.drop_broken_connection()
        finally:
            connection.close()
            with self._lock:
                self._runners -= 1

    def _claim(self) -> Run | None:
        # A supervisor that is frozen would renew no lease and enforce no timeout.
        if self.board.unwatched_for() > conf.lease().total_seconds() / 2:
            return None
        return lifecycle.claim(self.owner, self.served, isolated=self.isolated, pools=self.pools)

    def _routed_here(self) -> list[tuple[str, int]]:
        """A nudge that the wrong pool takes is lost. After a route changes, the poll finds the runs."""
        try:
            return routing.served_in(self.pools) or self.served
        except DatabaseError:
            return self.served
        finally:
            connection.close()

    def _take_nudge(self) -> None:
        """While every slot is taken, further nudges stay in the broker for a worker that has room."""
        self.look_for_work()
        while self._runners >= self.concurrency:
            time.sleep(FULL_POLL_SECONDS)

    def _consume_nudges(self) -> None:
        from waypost.config.celery import app, listeners

        listeners.append(self._take_nudge)
        app.WorkController(
            hostname=f"waypost@{self.owner}",
            queues=[broker.queue_name(*served) for served in self._routed_here()],
            pool_cls="solo",
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        ).start()

    @contextmanager
    def thread(self, run: Run) -> Iterator[None]:
        slot = self.board.take_slot()
        self._local.place, self._local.activity = (slot, run.id.bytes, run.epoch), Activity()
        self.report(Activity())
        try:
            yield
        finally:
            self._local.place = None
            self.board.free_slot(slot)

    def report(self, activity: Activity) -> Activity:
        if (place := getattr(self._local, "place", None)) is None:
            return Activity()
        before, self._local.activity = self._local.activity, activity
        self.board.post(place[0], place[1], place[2], activity)
        return before

    def has_queue(self, run: Run) -> bool:
        queued = Run.objects.filter(status=Status.QUEUED, isolated=self.isolated)
        if self._runners >= self.concurrency:
            return queued.filter(agent__in={agent for agent, _ in routing.served_in(self.pools)}).exists()
        return run.slot is not None and queued.filter(agent=run.agent).exists()

    @contextmanager
    def holding_connection(self) -> Iterator[None]:
        """One connection is always left over, or the thread that has the journal's lock could never get one."""
        self.release_connection()
        before, started = self.report(Activity()), time.monotonic()
        with self._connection_holders:
            self.report(before._replace(deadline=before.deadline and before.deadline + time.monotonic() - started))
            yield

    def release_connection(self) -> None:
        database = connections[DEFAULT_DB_ALIAS]
        if database.connection is not None and not database.in_atomic_block:
            database.close()

    def drop_broken_connection(self) -> None:
        self.release_connection()
        # After a restart of the server, every idle connection is as broken as this one.
        if pool := getattr(connection, "pool", None):
            pool.check()
