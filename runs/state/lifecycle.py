"""Every change of a run's status.

Functions that take a `Run` expect its row to be locked by the caller's transaction. Lock order: a parent before its
children, and a run before anything that belongs to it.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import IntegrityError
from django.db.models import QuerySet, Value
from django.db.models.functions import Least

from waypost.runs import conf
from waypost.runs.database import clock, prepared, sql
from waypost.runs.masking import diagnostic
from waypost.runs.models import BLOCKED_REASONS, WAITING_REASONS, Reason, Run, Status, Wait
from waypost.runs.state import broker, events, seam, secrets, waits
from waypost.runs.text import clean

PRECEDENCE = {reason: place for place, reason in enumerate(BLOCKED_REASONS + WAITING_REASONS)}
PARENT_ENDED, PARENT_STOPPED = "Its parent ended.", "Its parent was stopped."
BULKY = ("input", "result")
OPEN_WAITS = "SELECT FROM waypost_wait WHERE run_id = %(run)s AND closed_at IS NULL"
# As a range and in order, or PostgreSQL reads all runs once a few have most of the children. If it knew how few
# runs are open, it would expect a long search, and plan anew for each.
OPEN_CHILDREN = """SELECT FROM (
    SELECT FROM waypost_run WHERE parent_id BETWEEN %(run)s AND %(run)s AND num_nulls(ended_at) > 0
    ORDER BY parent_id LIMIT 1
) AS child"""
HAS_QUEUED_PARENT = "(SELECT status = 'queued' FROM waypost_run WHERE id = run.parent_id)"
AWAITING = "SELECT FROM waypost_wait WHERE reason = 'children' AND topic = %(run)s::text AND closed_at IS NULL"
# Waking a long parent for each of its children would cost their number times its length. So while it has others open,
# it stays parked for this long per checkpoint, which is several times what replaying one takes. A sandbox sets none.
LONG_PARENT, REST_PER_CHECKPOINT = 1000, timedelta(milliseconds=0.5)
parents_rest = True

# A terminal takes the runs of its own tree, and a worker those of no terminal's.
IS_OURS = """coalesce(coalesce(root_id, id) = %(tree)s::uuid,
                     coalesce(root_id, id) <> ALL(ARRAY(SELECT tree_id FROM waypost_terminal)))"""

IS_QUEUED = f"""status = 'queued' AND agent = served.agent AND version = served.version AND isolated = %(isolated)s
            AND {IS_OURS}"""

# One index probe per agent served, so a backlog that nobody can serve costs the others nothing. The tenants that have
# queued runs take turns by name, with the runs that have no tenant as one of them. `queuing` hops from the last one
# once round, and PostgreSQL stops it at the first that has a run to give, as long as nothing sorts it.
# The epoch comes from the clock, so that it is new even where a crash or a failover has undone an earlier claim.
# That claim's owner is then fenced out like any other.
CLAIM = f"""
WITH RECURSIVE served AS MATERIALIZED (
    SELECT agent, version, route.max_running
    FROM unnest(%(agents)s::text[], %(versions)s::int[]) AS loaded (agent, version)
    LEFT JOIN waypost_route AS route USING (agent)
    WHERE (%(pools)s::text[] IS NULL OR coalesce(pool, 'default') = ANY(%(pools)s::text[]) OR agent ^@ 'waypost.')
      AND (max_running IS NULL
           OR max_running > (SELECT count(*) FROM waypost_run WHERE status = 'running' AND agent = loaded.agent))
), queuing (tenant, wrapped) AS (
    SELECT %(last_tenant)s::text, false
    UNION ALL
    SELECT coalesce(following.tenant, ''), wrapped OR following.tenant IS NULL FROM queuing LEFT JOIN LATERAL (
        SELECT tenant FROM waypost_run
        WHERE status = 'queued' AND tenant ~ '.' AND tenant > queuing.tenant ORDER BY tenant LIMIT 1
    ) AS following ON true
    WHERE NOT wrapped OR following.tenant <= %(last_tenant)s
), turn AS MATERIALIZED (
    SELECT tenant, most
    FROM queuing LEFT JOIN LATERAL (
        SELECT max_running AS most FROM waypost_tenant WHERE tenant <> '' AND name = tenant LIMIT 1
    ) AS own ON true
    WHERE (wrapped OR tenant > %(last_tenant)s) AND (most IS NULL OR most > (
        SELECT count(*) FROM waypost_run WHERE status = 'running' AND tenant = queuing.tenant
    ))
), next AS (
    SELECT oldest.*, turn.* FROM turn, LATERAL (
        SELECT candidate.id, served.agent, served.max_running FROM served, LATERAL (
            SELECT id, priority, changed_at FROM waypost_run WHERE {IS_QUEUED} AND tenant = turn.tenant
            ORDER BY priority, changed_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
        ) AS candidate
        ORDER BY candidate.priority, candidate.changed_at LIMIT 1
    ) AS oldest LIMIT 1
), claimed AS (
    UPDATE waypost_run AS run
    SET status = 'running', owner = %(owner)s, woken = false, had_neighbours = false,
        epoch = greatest(epoch + 1, (extract(epoch FROM clock_timestamp()) * 1e6)::bigint),
        changed_at = statement_timestamp() + %(offset)s, lease_until = statement_timestamp() + %(offset)s + %(lease)s,
        slot = (SELECT min(place) FROM generate_series(1, next.max_running) AS place
                WHERE NOT EXISTS (SELECT FROM waypost_run WHERE agent = next.agent AND slot = place)),
        tenant_slot = (SELECT min(place) FROM generate_series(1, next.most) AS place
                       WHERE NOT EXISTS (SELECT FROM waypost_run WHERE tenant = next.tenant AND tenant_slot = place))
    FROM next WHERE run.id = next.id RETURNING run.*
), event AS (
    INSERT INTO waypost_event (run_id, at, kind, data)
    SELECT id, changed_at, 'run.status',
           jsonb_build_object('status', status, 'reason', '', 'owner', owner, 'cause', cause)
    FROM claimed
)
SELECT {prepared.columns(Run)}, EXISTS (
    SELECT FROM waypost_budgetpolicy AS policy
    WHERE max_steps IS NOT NULL AND (policy.id = claimed.policy_id OR claimed.parent_id IS NOT NULL)
) AS may_have_step_cap, EXISTS (
    SELECT FROM turn, served, LATERAL (
        SELECT FROM waypost_run WHERE {IS_QUEUED} AND tenant = turn.tenant AND id <> claimed.id
        ORDER BY priority, changed_at LIMIT 1
    ) AS other
) AS others_queued, ARRAY(
    SELECT value FROM waypost_secretvalue WHERE tree_id = coalesce(claimed.root_id, claimed.id)
) AS known_secrets
FROM claimed WHERE {sql.NO_WAIT_FOR_DISK}
"""

# Each process goes round by itself, so that a claim writes nothing but its run.
_last_tenant = ""


def locking() -> QuerySet[Run]:
    return Run.objects.select_for_update(no_key=True).defer(*BULKY)


def lock(run_id: UUID | str) -> Run:
    for run in prepared.select(Run, "id = %s FOR NO KEY UPDATE", [run_id], defer=BULKY):
        return run
    raise Run.DoesNotExist(f"There is no run {run_id}.")


def lock_below_parent(run: Run) -> Run:
    """For whoever may end the run, which wakes its parent in the same transaction."""
    if run.parent_id:
        lock(run.parent_id)
    return lock(run.id)


def admit(run: Run, *, actor: str = "") -> None:
    """Announces a new run, and inserts it if it has no row yet."""
    facts = {"status": run.status, "reason": "", "agent": run.agent, "version": run.version}
    entry = events.build(run.id, "run.status", actor=actor, **facts)
    if run._state.adding:
        prepared.insert(run, events.along(entry))
    else:
        events.log_all([entry])
    broker.publish_after_commit(run.agent, run.version)


def claim(
    owner: str,
    served: Sequence[tuple[str, int]],
    *,
    isolated: bool = False,
    pools: Sequence[str] | None = None,
    tree: UUID | None = None,
) -> Run | None:
    values = {
        "agents": [agent for agent, _ in served],
        "versions": [version for _, version in served],
        "isolated": isolated,
        "pools": None if pools is None else list(pools),
        "tree": tree,
        "last_tenant": _last_tenant,
        "owner": owner,
        "offset": clock.offset,
        "lease": conf.lease(),
    }
    while True:
        try:
            return _claimed(prepared.rows(CLAIM, values))
        except IntegrityError as error:
            # Two claims saw the same free slot, and the index let one through.
            if "slot_unique" not in str(error):
                raise


def _claimed(rows: list[tuple[Any, ...]]) -> Run | None:
    global _last_tenant
    if not rows:
        return None
    *fields, may_have_step_cap, others_queued, known_secrets = rows[0]
    run = prepared.instance(Run, fields)
    _last_tenant = run.tenant
    vars(run).update(
        may_have_step_cap=may_have_step_cap, others_queued=others_queued, secrets=secrets.from_stored(known_secrets)
    )
    return run


def lease(run: Run, owner: str, **changes: Any) -> None:
    """Claims this very run, whatever it waits for."""
    owned = {"owner": owner, "lease_until": clock.expression(conf.lease()), "epoch": run.epoch + 1, "woken": False}
    _move(run, Status.RUNNING, "", owned | changes, owner=owner)


def wake(run: Run, closing: Iterable[Wait], outcome: str, *, actor: str = "") -> bool:
    """Closes those waits and has the run replayed. A run that is still running finds the flag when it parks."""
    if not waits.close(closing, outcome, actor=actor):
        return False
    refresh(run, woken=True, **_after_a_wait(run.cause))
    return True


def _after_a_wait(cause: str) -> dict[str, Any]:
    """A run that was only handed back skips reading its sources again, which it may not do once it has waited."""
    return {"cause": Run.Cause.WAIT, "priority": 0} if cause == Run.Cause.HANDBACK else {}


def halt(run: Run, reason: str, detail: str, *, key: str = "", topic: str = "", **data: Any) -> None:
    """Blocks the whole run from outside. A running one stays running until its owner parks it."""
    waits.add(run.id, key or waits.halting_key(reason), reason, detail, topic=topic, **data)
    refresh(run)


def refresh(run: Run, **changes: Any) -> None:
    """Saves the changes, and gives a run that nobody owns the status that its waits call for."""
    if run.status == Status.RUNNING or run.is_final:
        _save(run, changes)
    else:
        _park(run, changes)


def release(run: Run, cause: str, **changes: Any) -> None:
    """Ends the lease. Raising the epoch shuts out whatever the owner still tries to write."""
    # After a time slice it goes to the back of the queue; otherwise ahead of the runs that have not started.
    priority = 1 if cause == Run.Cause.HANDBACK else 0
    _park(run, {"cause": cause, "priority": priority} | changes | _without_lease(run))


def _park(run: Run, changes: dict[str, Any]) -> None:
    open_waits = waits.load_open(run.id)
    reason = min((wait.reason for wait in open_waits), key=PRECEDENCE.__getitem__, default="")
    if not open_waits or (changes.get("woken", run.woken) and not any(wait.halts for wait in open_waits)):
        _move(run, Status.QUEUED, "", changes)
        return
    changes = changes | _after_a_wait(changes.get("cause", run.cause))
    _move(run, Status.BLOCKED if reason in BLOCKED_REASONS else Status.WAITING, reason, changes)


def _loose_ends() -> str:
    """Most runs leave nothing open, which these columns find out."""
    return ", ".join(f"EXISTS ({query})" for query in (OPEN_WAITS, OPEN_CHILDREN, seam.above.left_open, AWAITING))


def with_loose_ends(claimed: Run) -> tuple[Run, Sequence[bool]]:
    """Of a run that is locked already, below its parent. Tells its executor if a claim may be passing that over."""
    columns = f"{_loose_ends()}, {HAS_QUEUED_PARENT}, {prepared.columns(Run, BULKY)}"
    [row] = prepared.rows(f"SELECT {columns} FROM waypost_run AS run WHERE id = %(run)s", {"run": claimed.id})
    vars(claimed)["hid_parent"] = row[4]
    return prepared.instance(Run, row[5:], BULKY), row[:4]


def end(
    run: Run,
    status: str,
    reason: str = "",
    detail: str = "",
    *,
    result: bytes | None = None,
    loose_ends: Sequence[bool] = (),
    **more: Any,
) -> None:
    """Makes the run final. Its parent must have been locked first."""
    loose_ends = loose_ends or prepared.rows(f"SELECT {_loose_ends()}", {"run": run.id})[0]
    has_waits, has_children, left_open, is_awaited = loose_ends
    if has_waits:
        waits.close(waits.load_open(run.id), "withdrawn")
    changes = {
        "result": result,
        "detail": clean(detail and diagnostic(detail)),
        "ended_at": clock.expression(),
        "woken": False,
    }
    _move(run, status, reason, changes | more | _without_lease(run), detail=detail)
    if left_open or run.stop == Run.Stop.UNDO:
        seam.above.run_ended(run)
    if has_children:
        _stop_children(run, PARENT_ENDED)
    if run.parent_id and is_awaited:
        _tell_of_end(run, lock(run.parent_id))


def _tell_of_end(child: Run, parent: Run) -> None:
    """The parent, and any ancestor that waits for the child to stop."""
    awaiting = Wait.objects.filter(closed_at=None, reason=Reason.CHILDREN, topic=str(child.id))
    if until := _rests_until(parent):
        awaiting.filter(run=parent.id).update(due_at=Least("due_at", Value(until)))
    else:
        wake(parent, awaiting.filter(run=parent.id), "ended")
    awaiting.exclude(run=parent.id).update(due_at=clock.expression())


def _rests_until(parent: Run) -> datetime | None:
    if not parents_rest or parent.live_checkpoints < LONG_PARENT:
        return None
    until = parent.changed_at + parent.live_checkpoints * REST_PER_CHECKPOINT
    return until if until > clock.now() and parent.children.filter(ended_at=None, detached=False).exists() else None


def stop(run: Run, how: str, detail: str, *, actor: str = "") -> None:
    """Tells the run to end. It does so here unless a worker has it, or must first settle or undo its effects."""
    events.log(run.id, "run.stopping", actor=actor, how=how, detail=detail)
    _save(run, {"stop": how, "detail": clean(detail), "paused": False, "crashes": 0})
    withdraw(run)
    _stop_children(run, PARENT_STOPPED)
    needs_worker = how == Run.Stop.UNDO or seam.above.has_open_intents(run)
    if run.status == Status.RUNNING or needs_worker:
        refresh(run, woken=True)
    else:
        end_stopped(run)


def withdraw(run: Run) -> None:
    waits.close(waits.load_open(run.id), "withdrawn")
    seam.above.run_stopping(run)


def end_stopped(run: Run, **more: Any) -> None:
    if run.stop == Run.Stop.DEADLINE:
        end(run, Status.FAILED, Reason.DEADLINE, run.detail, **more)
    elif run.stop == Run.Stop.BUDGET:
        end(run, Status.FAILED, Reason.BUDGET_EXCEEDED, run.detail, **more)
    else:
        end(run, Status.CANCELLED, "", run.detail, **more)


def _stop_children(run: Run, detail: str) -> None:
    for child in locking().filter(parent=run.id, detached=False, ended_at=None, stop="").order_by("id"):
        stop(child, Run.Stop.CANCEL, detail)


def _without_lease(run: Run) -> dict[str, Any]:
    slots = {"slot": None, "tenant_slot": None} if run.tenant else {"slot": None}
    return {"owner": "", "lease_until": None, "epoch": run.epoch + 1} | slots


def _move(run: Run, status: str, reason: str, changes: dict[str, Any], **facts: Any) -> None:
    if (run.status, run.reason) == (status, reason):
        _save(run, changes)
        return
    event = events.along(events.build(run.id, "run.status", status=status, reason=reason, **facts))
    prepared.update(run, changes | {"status": status, "reason": reason, "changed_at": clock.expression()}, event)
    if status == Status.QUEUED:
        broker.publish_after_commit(run.agent, run.version)


def _save(run: Run, changes: dict[str, Any]) -> None:
    if changes:
        prepared.update(run, changes)
