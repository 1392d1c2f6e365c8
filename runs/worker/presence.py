"""A worker's dealings with the database: its heartbeat, the runs that it gives up, and its sweeps.

They run in threads of their own, so that a slow or absent database never delays the enforcement of a timeout.
"""

import logging
import os
import queue
import socket
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import Error as DatabaseError
from django.db import connection

from waypost.runs import conf
from waypost.runs.database import clock, prepared, sql
from waypost.runs.models import Run, Worker
from waypost.runs.state import routing, seam, under_way
from waypost.runs.worker import recovery, sweeper
from waypost.runs.worker.activity import Entry
from waypost.runs.worker.executor_process import Lease

# A row that is locked is being written by its owner, and that write renews the lease too.
RENEW = """
UPDATE waypost_run SET lease_until = statement_timestamp() + %s WHERE id IN (
    SELECT id FROM waypost_run JOIN unnest(%s::uuid[], %s::bigint[]) AS held (id, epoch) USING (id, epoch)
    WHERE status = 'running' FOR NO KEY UPDATE OF waypost_run SKIP LOCKED
)
"""
SUSPECTS = """
SELECT count(*) FROM unnest(%s::text[], %s::int[]) AS served (agent, version), LATERAL (
    SELECT FROM waypost_run WHERE status = 'queued' AND agent = served.agent AND version = served.version AND isolated
    LIMIT 1
) AS suspect
"""
CALLS_PER_RUN = 100
FORGOTTEN_AFTER = timedelta(days=1)

logger = logging.getLogger(__name__)


def _serves(pools: list[str]) -> list[str]:
    return [f"{agent}@{version}" for agent, version in routing.served_in(pools)]


class Presence:
    def __init__(
        self,
        concurrency: int,
        pools: list[str],
        leases: Callable[[], list[Lease]],
        slow_calls: Callable[[], list[Entry]],
    ) -> None:
        now = clock.now()
        self.row = Worker(
            host=socket.gethostname(),
            pid=os.getpid(),
            concurrency=concurrency,
            pools=pools,
            serves=_serves(pools),
            started_at=now,
            heartbeat_at=now,
            expires_at=now + conf.lease(),
        )
        self.row.save()
        Worker.objects.filter(expires_at__lt=now - FORGOTTEN_AFTER).delete()
        connection.close()
        self.suspects_queued = 0
        self._leases, self._slow_calls = leases, slow_calls
        self._reported: set[tuple[float, Lease, str]] = set()
        self._renewed = time.monotonic()
        self._lost: set[Lease] = set()
        self._swept = False
        self._failing: set[str] = set()
        self._revocations: queue.Queue[Callable[[], None]] = queue.Queue()
        self._leaving = threading.Event()

    def holds(self, lease: Lease) -> bool:
        """Whether nobody else can have that run yet."""
        return lease not in self._lost and time.monotonic() - self._renewed < conf.lease().total_seconds() * 0.6

    def start(self) -> None:
        self._repeat("heartbeat", self._beat, conf.heartbeat_seconds())
        self._repeat("sweeper", self._sweep, conf.sweep_seconds())
        threading.Thread(target=self._revoke_for_ever, name="revocations", daemon=True).start()

    def revoke(self, *arguments: Any, **options: Any) -> None:
        """`recovery.revoke`, as soon as the database answers."""
        self._revocations.put(partial(recovery.revoke, *arguments, **options))

    def doubt(self, call: Entry, killed: float) -> None:
        self._revocations.put(
            partial(seam.above.doubt_killed_call, *call.lease, call.activity.key, call.activity.deadline, killed)
        )

    def leave(self) -> None:
        """Signs off if the database answers soon. If it does not, the leases simply run out."""
        self._leaving.set()
        farewell = threading.Thread(target=self._sign_off, daemon=True)
        farewell.start()
        farewell.join(5)

    def _sign_off(self) -> None:
        self._revocations.join()
        try:
            Worker.objects.filter(id=self.row.id).update(stopped_at=clock.expression())
        except DatabaseError as error:
            logger.warning("The worker could not sign off: %s", error)

    def _beat(self) -> bool:
        started, leases = time.monotonic(), self._leases()
        if leases:
            sql.rows(RENEW, [conf.lease(), [run for run, _ in leases], [epoch for _, epoch in leases]])
            current = Run.objects.filter(id__in=[run for run, _ in leases]).values_list("id", "epoch")
            self._lost = set(leases) - set(current)
        self._renewed = started
        times = {"heartbeat_at": clock.expression(), "expires_at": clock.expression(conf.lease())}
        if self._swept:
            times["swept_at"], self._swept = clock.expression(), False
        self.row.serves = _serves(self.row.pools)
        if not Worker.objects.filter(id=self.row.id).update(serves=self.row.serves, **times):
            self.row.save()
        return False

    def _sweep(self) -> bool:
        earlier = connection.connection
        connection.ensure_connection()
        if connection.connection is not earlier:
            with connection.wrap_database_errors:
                prepared.start_preparing(connection.connection)
        self._report_calls()
        more = sweeper.sweep()
        self._swept = True
        served = [entry.rpartition("@") for entry in self.row.serves]
        values = [[agent for agent, _, _ in served], [int(version) for _, _, version in served]]
        self.suspects_queued = prepared.rows(SUSPECTS, values)[0][0]
        return more

    def _report_calls(self) -> None:
        """One write for all the worker's runs, and only if a slow call has begun or ended."""
        calls = {(call.since, call.lease, call.activity.key) for call in self._slow_calls()}
        if calls == self._reported:
            return
        report: dict[str, list[tuple[str, str]]] = {}
        now, elapsed = clock.now(), time.monotonic()
        for since, lease, key in sorted(calls):
            started = now - timedelta(seconds=elapsed - since)
            report.setdefault(under_way.lease_name(*lease), []).append((key, started.isoformat()))
        self.row.under_way = {lease: listed[:CALLS_PER_RUN] for lease, listed in report.items()}
        Worker.objects.filter(id=self.row.id).update(under_way=self.row.under_way)
        self._reported = calls

    def _revoke_for_ever(self) -> None:
        while True:
            write = self._revocations.get()
            while not self._attempt("revocation", write)[0]:
                time.sleep(conf.sweep_seconds())
            self._revocations.task_done()

    def _repeat(self, name: str, duty: Callable[[], bool], seconds: float) -> None:
        def keep_at_it() -> None:
            while not self._leaving.is_set():
                worked, more = self._attempt(name, duty)
                if not more:
                    self._leaving.wait(seconds if worked else min(seconds, 0.5))

        threading.Thread(target=keep_at_it, name=name, daemon=True).start()

    def _attempt(self, name: str, duty: Callable[[], object]) -> tuple[bool, object]:
        try:
            result = duty()
        except Exception as error:
            if name not in self._failing:
                logger.error(
                    "The %s failed, and keeps trying: %s", name, error, exc_info=not isinstance(error, DatabaseError)
                )
            self._failing.add(name)
            connection.close()
            return False, None
        self._failing.discard(name)
        return True, result
