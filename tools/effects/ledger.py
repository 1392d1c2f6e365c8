"""Every change of an effect outside the two statements of a plain call. The caller holds the run's lock."""

import hashlib
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from waypost.runs import codec
from waypost.runs.database import clock
from waypost.runs.engine.scope import FALLBACK_SCOPE
from waypost.runs.models import Reason, Run, Step
from waypost.runs.state import blobs, chains, events, waits
from waypost.runs.text import clean
from waypost.tools.definitions import ToolDefinition
from waypost.tools.models import Effect, Reuse
from waypost.tools.models.effect import CLAIMING, OPEN, WENT_OUT

Status = Effect.Status

HELD = "SELECT FROM waypost_effect WHERE run_id = %(run)s AND (status = 'proposed' OR once <> '')"


def key_for(run_id: UUID, step_key: str) -> UUID:
    """Derived, not drawn, so that a run restored from a backup sends the same key again."""
    return UUID(bytes=hashlib.sha256(run_id.bytes + step_key.encode()).digest()[:16], version=4)


def once_topic(tool: str, once: str) -> str:
    return f"{tool} {once}"


def add(run: Run, step_key: str, tool: ToolDefinition, arguments: bytes, status: str, **fields: Any) -> Effect:
    effect = Effect.objects.create(
        id=key_for(run.id, step_key),
        run_id=run.id,
        step_key=step_key,
        tool=tool.name,
        tool_version=tool.ledger_version,
        status=status,
        arguments=blobs.pack(run.id, arguments),
        secret=list(tool.secret),
        created_at=clock.expression(),
        **fields,
    )
    log(effect, "effect.status", status=status)
    return effect


def change(effect: Effect, status: str, *, actor: str = "", why: str = "", **fields: Any) -> None:
    Effect.objects.filter(id=effect.id).update(status=status, **fields)
    effect.refresh_from_db()
    log(effect, "effect.status", actor=actor, status=status, why=why, via=effect.via, reference=effect.reference)
    if status == Status.DONE or status not in CLAIMING:
        wake_rivals(effect.tool, effect.once)


def wake_rivals(tool: str, once: str) -> None:
    """Has the runs that wait for this identity look again."""
    if once:
        for reason in (Reason.TOOL, Reason.EFFECT_CONFLICT):
            waits.make_due(reason, once_topic(tool, once))


def log(effect: Effect, kind: str, /, *, actor: str = "", **facts: Any) -> None:
    stated = {name: fact for name, fact in facts.items() if fact != ""}
    events.log(effect.run_id, kind, effect.step_key, actor=actor, tool=effect.tool, attempt=effect.attempt, **stated)


def outcome_of(tool: ToolDefinition | None, value: Any) -> dict[str, Any]:
    """A result as an effect's fields. Nothing that goes wrong here may hide that the action happened."""
    reference: Any = value if isinstance(value, str) else None
    try:
        reference = tool.reference(value) if tool and tool.reference else reference
    except Exception:
        reference = None
    fields = {"reference": "" if reference is None else clean(str(reference), 500)}
    try:
        return fields | {"result": codec.pinned(codec.encode(value), tool.returns if tool else Any), "note": ""}
    except Exception as error:
        return fields | {"result": None, "note": clean(f"Its result cannot be stored: {error}.")}


def finish(effect: Effect, outcome: dict[str, Any], via: str, **more: Any) -> None:
    result = outcome["result"]
    stored = result if result is None or effect.run_id is None else blobs.pack(effect.run_id, result)
    fields: dict[str, Any] = outcome | {"result": stored} | more
    change(effect, Status.DONE, via=via, **fields)


def abandon_proposals(run: Run) -> None:
    for effect in run.effects.filter(status=Status.PROPOSED):
        change(effect, Status.ABANDONED, why="its run was stopped")
    # A call that will now never finish leaves its rivals nothing to wait for.
    unfinished = run.steps.filter(status=Step.Status.IN_PROGRESS).values("key")
    held = run.effects.exclude(once="").filter(step_key__in=unfinished).select_for_update(no_key=True)
    for tool, once in held.values_list("tool", "once"):
        wake_rivals(tool, once)


def abandon_call(run: Run, key: str) -> bool:
    """False, and nothing is changed, if the call or its fallback has gone out."""
    own = run.effects.filter(Q(step_key=key) | Q(step_key__startswith=key + FALLBACK_SCOPE))
    effects = list(own.select_for_update(no_key=True))
    if any(effect.status in WENT_OUT for effect in effects):
        return False
    for effect in effects:
        if effect.status == Status.PROPOSED:
            change(effect, Status.ABANDONED, why="its call was cancelled")
    return True


def release_what_was_not_undone(run: Run) -> None:
    """Rivals have waited to learn whether these effects would stay."""
    held = answered_for(run).exclude(once="").select_for_update(no_key=True)
    for tool, once in held.values_list("tool", "once"):
        wake_rivals(tool, once)


def has_open_intents(run: Run) -> bool:
    return run.effects.filter(status__in=OPEN).exists()


def attached(run: Run) -> list[Run]:
    """The run and the descendants that end with it."""
    family = Run.objects.filter(root_id=run.tree_id, depth__gt=run.depth, detached=False).defer("input", "result")
    found = {run.id: run}
    for member in family.order_by("depth"):
        if member.parent_id in found:
            found[member.id] = member
    return list(found.values())


def predecessors(run: Run) -> list[UUID]:
    """The earlier runs of its chain, with the descendants that ended with them."""
    found = level = list(chains.before(run).values_list("id", flat=True))
    while level := list(Run.objects.filter(parent__in=level, detached=False).values_list("id", flat=True)):
        found = found + level
    return found


def covered(run: Run) -> list[UUID]:
    return [*(one.id for one in attached(run)), *predecessors(run)]


def went_out(run: Run) -> QuerySet[Effect]:
    """What this run, its predecessors and their attached descendants did, or may have done, to the outside."""
    return _in_order(Q(run__in=covered(run)))


def answered_for(run: Run) -> QuerySet[Effect]:
    """What an undo of the run takes in: that too which it took over as a fork, or which it was made to undo."""
    return _in_order(Q(undo_by=run.id)) if run.undoes else with_inherited([run], Q(run__in=covered(run)))


def with_inherited(tops: Iterable[Run], own: Q) -> QuerySet[Effect]:
    """What went out in the runs that these cover, which `own` selects, and what those took over as forks."""
    inherited = Reuse.objects.filter(own, how=Reuse.How.INHERITED).values_list("effect", flat=True)
    return _in_order(own | Q(id__in=list(inherited) if any(run.first_id or run.link for run in tops) else ()))


def _in_order(whose: Q) -> QuerySet[Effect]:
    return Effect.objects.filter(whose, status__in=WENT_OUT).order_by("first_sent_at", "created_at")
