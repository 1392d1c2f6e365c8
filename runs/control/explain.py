"""Says why a run is where it is, and who can move it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from uuid import UUID

from django.db.models import Q
from django.utils.text import capfirst

from waypost.runs.database import sql
from waypost.runs.models import BLOCKED_REASONS, Reason, Run, Status, Terminal, Wait, Worker
from waypost.runs.state import routing, secrets
from waypost.runs.text import sentence

# For each of these runs, one blocked run that it waits for, itself or through its children.
BLOCKED_BELOW = """
WITH RECURSIVE awaited(top, id) AS (
    SELECT id, id FROM unnest(%s::uuid[]) AS id
    UNION
    SELECT top, topic::uuid FROM awaited JOIN waypost_wait ON run_id = awaited.id
    WHERE closed_at IS NULL AND reason = 'children'
)
SELECT DISTINCT ON (top) top, run.id, run.agent, run.reason FROM awaited JOIN waypost_run AS run USING (id)
WHERE run.status = 'blocked' AND run.id <> top ORDER BY top, run.created_at, run.id
"""
FULL_TENANTS = """
SELECT name, max_running FROM waypost_tenant AS own WHERE name = ANY(%s)
AND max_running <= (SELECT count(*) FROM waypost_run WHERE status = 'running' AND tenant = own.name)
"""


def served_now() -> set[str]:
    """Every "agent@version" that a live worker serves."""
    return {entry for serves in Worker.objects.alive().values_list("serves", flat=True) for entry in serves}


def explanations(runs: Sequence[Run], served: Collection[str] | None = None) -> dict[UUID, str]:
    """For a list of runs, in a fixed number of queries."""
    served, by_run = served_now() if served is None else served, defaultdict(list)
    parked = [run.id for run in runs if run.paused or run.status in (Status.WAITING, Status.BLOCKED)]
    for wait in Wait.objects.filter(run_id__in=parked, closed_at=None).defer("data").order_by("id"):
        by_run[wait.run_id].append(wait)
    pools = routing.pools()
    # A `run` command serves its own tree, where no worker would.
    unserved = [run for run in runs if not run.is_final and f"{run.agent}@{run.version}" not in served]
    terminals = Terminal.objects.in_bulk({run.tree_id for run in unserved})
    kept = {run.id: {f"{run.agent}@{run.version}"} for run in unserved if run.tree_id in terminals}
    queued = [run for run in runs if run.status == Status.QUEUED and run.tenant]
    causes = _blocked_below(parked) | _at_tenants_limit(queued)
    said = {
        run.id: _explain(run, by_run[run.id], kept.get(run.id, served), pools.get(run.agent), causes.get(run.id))
        for run in runs
    }
    masks = secrets.masks(said)
    return {id: masks[id].text(text) for id, text in said.items()}


def explanation(run: Run, served: Collection[str] | None = None) -> str:
    if run.is_final:
        return secrets.mask(run.id).text(_explain(run, (), (), None, None))
    return explanations([run], served)[run.id]


def needs_a_person(run: Run) -> bool:
    """Somebody is waited for, and nothing in the tree is about to move by itself."""
    tree = Run.objects.filter(Q(id=run.id) | Q(root=run, detached=False), ended_at=None)
    if tree.filter(status__in=[Status.RUNNING, Status.QUEUED]).exists():
        return False
    reasons = set(Wait.objects.filter(run__in=tree, closed_at=None).values_list("reason", flat=True))
    waits_for_person = not reasons.isdisjoint([*BLOCKED_REASONS, Reason.APPROVAL])
    return waits_for_person and reasons.isdisjoint([Reason.RETRY, Reason.SETTLING])


def _blocked_below(run_ids: list[UUID]) -> dict[UUID, str]:
    return {
        top: f"An operator is needed, because {agent} {id} is blocked ({reason})."
        for top, id, agent, reason in sql.rows(BLOCKED_BELOW, [run_ids])
    }


def _at_tenants_limit(queued: list[Run]) -> dict[UUID, str]:
    full = dict(sql.rows(FULL_TENANTS, [list({run.tenant for run in queued})])) if queued else {}
    return {
        run.id: f"It is queued, because the tenant {run.tenant} has reached its limit of runs at once "
        f"({full[run.tenant]}). It starts by itself when a place comes free."
        for run in queued
        if run.tenant in full
    }


def _explain(run: Run, open_waits: Sequence[Wait], served: Collection[str], pool: str | None, cause: str | None) -> str:
    """`cause` is what other runs have to do with it."""
    if run.status == Status.SUCCEEDED:
        return sentence(run.detail or "It finished")
    if run.is_final:
        return sentence(run.detail or f"It was {run.status}")
    trouble = _worker_trouble(run, served, pool)
    stopping = f"{sentence(run.detail)} It ends once its effects are settled. " if run.stop else ""
    if run.status == Status.QUEUED:
        return stopping + (trouble or cause or "It is queued, and starts by itself when a worker has a place for it.")
    # A pause comes first, where no list cuts it off.
    told = [wait for wait in open_waits if wait.is_pause]
    if run.status == Status.RUNNING:
        pausing = ", and will pause it after the current step" if run.paused else ""
        working = stopping + (trouble or f"Worker {run.owner} is running it{pausing}.")
        return " ".join([*(wait.detail for wait in told), working])
    cause = None if told else cause
    told += [wait for wait in open_waits if wait.reason == run.reason and not wait.is_pause][:1]
    first, *further = map(sentence, [wait.detail for wait in told] or [run.reason])
    text = stopping + " ".join([first, *map(capfirst, further)])
    if cause:
        text += f" {cause}"
    if (others := len(open_waits) - max(len(told), 1)) > 0:
        text += f" {others} other {'wait is' if others == 1 else 'waits are'} open."
    return f"{text} {trouble}" if trouble and run.reason != "version_missing" else text


def _worker_trouble(run: Run, served: Collection[str], pool: str | None) -> str:
    command = routing.worker_command(pool)
    if not served:
        return f"No worker is running, so it cannot move until an operator starts one with {command}."
    if f"{run.agent}@{run.version}" not in served:
        lack = f"No live worker serves version {run.version} of {run.agent}"
        return f"{lack}; an operator must start one that does, with {command}."
    return ""
