"""Moves what nobody else will: expired leases, due waits, deadlines, runs that no worker serves.

Every worker sweeps. Each run is handled in a transaction of its own, and one that is locked is left for next time.
"""

import logging
from collections.abc import Callable, Iterable
from datetime import timedelta
from itertools import compress
from uuid import UUID

from django.db import InterfaceError, OperationalError, transaction
from django.db.models.functions import Coalesce

from waypost.runs import conf
from waypost.runs.control import terminals
from waypost.runs.control.explain import served_now
from waypost.runs.database import clock, prepared, sql
from waypost.runs.durations import in_words
from waypost.runs.models import Reason, Run, Status, Terminal, Wait
from waypost.runs.state import lifecycle, routing, seam
from waypost.runs.worker import recovery

BATCH = 200

# Nearly every sweep finds nothing, so it first asks which of its duties have work. EXISTS might scan a table.
NEEDED = """
SELECT (SELECT min(expires_at) FROM waypost_terminal) < now,
    (SELECT min(lease_until) FROM waypost_run WHERE status = 'running') < now,
    (SELECT min(due_at) FROM waypost_wait WHERE closed_at IS NULL) <= now,
    (SELECT min(deadline) FROM waypost_run WHERE ended_at IS NULL AND stop = '') <= now,
    coalesce(
        (SELECT min(agent) FROM waypost_run WHERE status = 'queued'),
        (SELECT min(topic) FROM waypost_wait WHERE closed_at IS NULL AND reason = 'version_missing')
    ) IS NOT NULL
FROM (SELECT statement_timestamp() + %(offset)s AS now) AS clock
"""

# Hops from one agent and version to the next in the queue's index, however long the queue is.
QUEUED_VERSIONS = """
WITH RECURSIVE found AS (
    (SELECT agent, version FROM waypost_run WHERE status = 'queued' ORDER BY agent, version LIMIT 1)
    UNION ALL
    SELECT next.agent, next.version FROM found, LATERAL (
        SELECT agent, version FROM waypost_run
        WHERE status = 'queued' AND (agent, version) > (found.agent, found.version) ORDER BY agent, version LIMIT 1
    ) AS next
)
SELECT agent, version FROM found
"""

logger = logging.getLogger(__name__)


def sweep() -> bool:
    """One bounded round. True if a batch was full, so that more may be due."""
    [(abandoned, *needed)] = prepared.rows(NEEDED, {"offset": clock.offset})
    if abandoned:
        pause_abandoned()
    counts = [duty() for duty in compress((expire_leases, fire_due_waits, enforce_deadlines, match_versions), needed)]
    for other in seam.above.sweeps:
        other()
    return max(counts, default=0) >= BATCH


def pause_abandoned() -> None:
    """The runs of a `run` command that was killed, or whose debugger was quit."""
    gone = list(Terminal.objects.filter(expires_at__lt=clock.expression()))
    for terminal in gone if gone and not _database_just_started() else ():
        terminals.give_back(terminal, pausing="Its terminal has gone")


def expire_leases() -> int:
    expired = Run.objects.filter(status=Status.RUNNING, lease_until__lt=clock.expression())
    candidates = list(expired.values_list("id", flat=True)[:BATCH])
    if not candidates or _database_just_started():
        return 0

    def revoke(run: Run) -> None:
        if expired.filter(id=run.id).exists():
            neighbours = Run.objects.filter(status=Status.RUNNING, owner=run.owner).exclude(id=run.id)
            had_neighbours = run.had_neighbours or neighbours.exists()
            # The last of them to expire would otherwise look as if it had been alone.
            unmarked = neighbours.filter(had_neighbours=False).select_for_update(no_key=True, skip_locked=True)
            Run.objects.filter(id__in=unmarked.values("id")).update(had_neighbours=True)
            recovery.revoke_locked(run, recovery.Loss.LEASE_EXPIRED, had_neighbours=had_neighbours)

    return _each_locked(candidates, revoke)


def _database_just_started() -> bool:
    """While it was down nobody could renew a lease, so owners first get one lease's time to come back."""
    question = "SELECT statement_timestamp() + %s < pg_postmaster_start_time() + %s"
    return sql.rows(question, [clock.offset, conf.lease()])[0][0]


def fire_due_waits() -> int:
    due = Wait.objects.filter(closed_at=None, due_at__lte=clock.expression()).order_by("due_at", "id")

    def fire(run: Run) -> None:
        found = list(due.filter(run=run)[:BATCH])
        for wait in found:
            if wait.reason == Reason.APPROVAL:
                seam.above.reach_approval_deadline(run, wait)
        lifecycle.wake(run, [wait for wait in found if wait.reason != Reason.APPROVAL], "due")

    return _each_locked(due.values_list("run_id", flat=True)[:BATCH], fire)


def enforce_deadlines() -> int:
    late = Run.objects.filter(ended_at=None, stop="", deadline__lte=clock.expression()).order_by("deadline")

    def stop(run: Run) -> None:
        if not run.is_final and not run.stop and late.filter(id=run.id).exists():
            allowed = in_words(max(run.deadline - run.created_at, timedelta(0)))
            lifecycle.stop(run, Run.Stop.DEADLINE, f"It had not finished by its deadline, {allowed} after submission.")

    return _each_locked(late.values_list("id", flat=True)[:BATCH], stop, parent_first=True)


def match_versions() -> int:
    """Blocks queued runs that the live workers do not serve, and frees them once one does."""
    served = served_now()
    if not served:
        return 0
    missing = Wait.objects.filter(closed_at=None, reason=Reason.VERSION_MISSING, topic__in=served)

    def free(run: Run) -> None:
        lifecycle.wake(run, missing.filter(run=run), "served")

    moved = _each_locked(missing.values_list("run_id", flat=True)[:BATCH], free)
    unserved = [(agent, version) for agent, version in sql.rows(QUEUED_VERSIONS) if f"{agent}@{version}" not in served]
    for agent, version in unserved:
        # A lease's grace lets a deploy swap its workers without blocking anything.
        queued = Run.objects.filter(status=Status.QUEUED, agent=agent, version=version)
        queued = queued.alias(tree=Coalesce("root_id", "id")).exclude(tree__in=Terminal.objects.values("tree_id"))
        stranded = queued.filter(changed_at__lt=clock.expression(-conf.lease())).values_list("id", flat=True)
        moved = max(moved, _each_locked(stranded[:BATCH], _block_unserved))
    return moved


def _block_unserved(run: Run) -> None:
    if run.status == Status.QUEUED:
        lifecycle.halt(run, Reason.VERSION_MISSING, _why_unserved(run), topic=f"{run.agent}@{run.version}")


def _why_unserved(run: Run) -> str:
    pool = routing.pools().get(run.agent)
    where = f" in the pool {pool}" if pool else ""
    lack = (
        f"No live worker serves version {run.version} of {run.agent}{where}. "
        f"It goes on by itself once an operator starts one that does, with {routing.worker_command(pool)}."
    )
    # With no worker for any version, there is none to move the run to.
    if not any(entry.rpartition("@")[0] == run.agent for entry in served_now()):
        return lack
    return f"{lack} Or they can move it to the newest version: `resume --accept`."


def _each_locked(run_ids: Iterable[UUID], handle: Callable[[Run], None], *, parent_first: bool = False) -> int:
    handled = 0
    listed = list(run_ids)
    for run_id in dict.fromkeys(listed):
        try:
            with transaction.atomic():
                sql.limit_idling(conf.lease())
                if run := _try_lock(run_id, parent_first):
                    handle(run)
                    handled += listed.count(run_id)
        except (OperationalError, InterfaceError):
            raise
        except Exception:
            logger.exception("The sweeper could not move run %s.", run_id)
    return handled


def _try_lock(run_id: UUID, parent_first: bool) -> Run | None:
    free = lifecycle.locking().select_for_update(no_key=True, skip_locked=True)
    parent_id = Run.objects.values_list("parent_id", flat=True).get(id=run_id) if parent_first else None
    if parent_id and not free.filter(id=parent_id).first():
        return None
    return free.filter(id=run_id).first()
