"""The process that runs agents, on Celery's thread pool. A supervisor starts it, watches it and renews its leases."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from celery import signals
from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db import Error as DatabaseError

from waypost.runs import conf, tasks
from waypost.runs.database import prepared
from waypost.runs.declarations import registry
from waypost.runs.engine import long_calls
from waypost.runs.engine.watch import IN_WAYPOST, Activity
from waypost.runs.models import Run, Status
from waypost.runs.state import broker, lifecycle, routing
from waypost.runs.state.celery_app import app
from waypost.runs.worker.activity import ActivityTable
from waypost.runs.worker.threads import ThreadPool

PULSE_SECONDS = 0.05
# How long a process for one suspect run at a time stays when there is none.
ISOLATED_IDLE_SECONDS = 3

logger = logging.getLogger(__name__)


class Executor(tasks.ClaimingHost):
    def __init__(self, table: ActivityTable, owner: str, concurrency: int, pools: list[str], *, isolated: bool) -> None:
        self.table = table
        self.owner = owner
        self.pools = pools
        self.isolated = isolated
        self.served = [(agent.name, agent.version) for agent in registry.agents()]
        self._last_run = time.monotonic()
        self._local = threading.local()
        self._rows: dict[int, tuple[int, bytes, int]] = {}
        pool_size = connection.settings_dict["OPTIONS"].get("pool", {}).get("max_size", concurrency)
        self._connection_holders = threading.Semaphore(max(pool_size - 1, 1))
        self._threads = ThreadPool(concurrency, app=app)
        self._queues: list[str] = []
        self._woken = threading.Event()

    def serve(self, poll_seconds: float | None = None) -> None:
        """Returns once it was told to stop and every run is handed back."""
        tasks.host = self
        long_calls.keep_watch()
        if conf.redis_url() and not self.isolated:
            self._start_celery_worker()
        next_poll = 0.0
        while not (self.stopping and not self._threads.busy):
            self.table.pulse()
            prepared.give_back_latest()
            if (now := time.monotonic()) >= next_poll and self._is_watched():
                # The poll is what makes a lost message, or all of Redis, cost only a moment.
                self.poll()
                next_poll = now + (poll_seconds or conf.sweep_seconds())
            if self.isolated and any(self.table.entries()):
                self._last_run = now
            elif self.isolated and now > self._last_run + ISOLATED_IDLE_SECONDS:
                self.stopping = True
            if self._woken.wait(min(PULSE_SECONDS, poll_seconds or PULSE_SECONDS)):
                self._woken.clear()
                self.poll()

    def _take_wake_up(self, queue: str) -> bool:
        """Polls from the main thread, since a thread that an agent's own starts would count as that agent's."""
        if takes := queue in self._queues and not self.stopping and not self._threads.is_full:
            self._woken.set()
        return takes

    def poll(self) -> None:
        if not self.stopping:
            self._threads.poll()

    def after(self, run: Run) -> None:
        """A claim that sees other runs queued polls by itself, but not for those that this one has held back.

        It may have filled a limit, and a child's end locks its parent, which a claim then passes over.
        """
        has_held_back = run.slot is not None or run.tenant_slot is not None or getattr(run, "hid_parent", False)
        if has_held_back or not self._queues or broker.is_silent():
            self.poll()

    def claim(self) -> Run | None:
        if self.stopping or not self._is_watched():
            return None
        try:
            run = lifecycle.claim(self.owner, self.served, isolated=self.isolated, pools=self.pools)
        except DatabaseError as error:
            logger.debug("No run was claimed: %s", error)
            self.drop_broken_connection()
            return None
        if run:
            self._last_run = time.monotonic()
            if getattr(run, "others_queued", True):
                self.poll()
        return run

    def _is_watched(self) -> bool:
        """A supervisor that is frozen would renew no lease and enforce no timeout."""
        return self.table.unwatched_for() < conf.lease().total_seconds() / 2

    def _start_celery_worker(self) -> None:
        # Celery's signals belong to no app. What a host does at the start of its own workers must not happen here.
        signals.worker_init.receivers.clear()
        signals.import_modules.receivers.clear()
        self._queues = [broker.queue_name(*served) for served in self._routed_here()]
        worker = app.WorkController(
            hostname=f"waypost@{self.owner}",
            queues=self._queues,
            pool_cls=ThreadPool,
            concurrency=self._threads.limit,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )
        self._threads = worker.pool
        broker.offer_here = self._take_wake_up
        threading.Thread(target=worker.start, name="celery", daemon=True).start()

    def _routed_here(self) -> list[tuple[str, int]]:
        """A message that the wrong pool takes is lost. After a route changes, the poll finds the runs."""
        try:
            return routing.served_in(self.pools) or self.served
        except DatabaseError:
            return self.served
        finally:
            connection.close()

    @contextmanager
    def thread(self, run: Run) -> Iterator[None]:
        row = self.table.take_row()
        self._local.place, self._local.activity = (row, run.id.bytes, run.epoch), IN_WAYPOST
        self._local.call = ("", 0.0)
        self._rows[threading.get_ident()] = self._local.place
        self.report(IN_WAYPOST)
        try:
            yield
        finally:
            self._local.place = None
            del self._rows[threading.get_ident()]
            self.table.free_row(row)

    def report(self, activity: Activity) -> Activity:
        if (place := getattr(self._local, "place", None)) is None:
            return IN_WAYPOST
        before, self._local.activity = self._local.activity, activity
        if activity.key and activity.key != self._local.call[0]:
            self._local.call = (activity.key, time.monotonic())
        self.table.write(place[0], place[1], place[2], activity, self._local.call[1])
        return before

    def report_for(self, thread: int, activity: Activity) -> None:
        if place := self._rows.get(thread):
            self.table.write(*place, activity, 0.0)

    def extend(self, thread: int, deadline: float) -> None:
        if place := self._rows.get(thread):
            if thread == threading.get_ident():  # So that a wait for the database is added to the new deadline.
                self.report(self._local.activity._replace(deadline=deadline))
            self.table.extend(place[0], deadline)

    def has_queue(self, run: Run) -> bool:
        queued = Run.objects.filter(status=Status.QUEUED, isolated=self.isolated)
        if self._threads.is_full:
            return queued.filter(agent__in={agent for agent, _ in routing.served_in(self.pools)}).exists()
        if run.tenant_slot is not None and queued.filter(tenant=run.tenant).exists():
            return True
        return run.slot is not None and queued.filter(agent=run.agent).exists()

    @contextmanager
    def holding_connection(self) -> Iterator[None]:
        """One connection is always left over, or the thread that has the journal's lock could never get one."""
        self.release_connection()
        before, started = self.report(IN_WAYPOST), time.monotonic()
        with self._connection_holders:
            self.report(before._replace(deadline=before.deadline and before.deadline + time.monotonic() - started))
            yield

    def release_connection(self) -> None:
        database = connections[DEFAULT_DB_ALIAS]
        if database.connection is not None and not database.in_atomic_block:
            database.close()

    def drop_broken_connection(self) -> None:
        self.release_connection()
        prepared.give_back_latest()
        # After a restart of the server, every idle connection is as broken as this one.
        if pool := getattr(connection, "pool", None):
            pool.check()
