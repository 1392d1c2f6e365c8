"""Gives a fork what its original had finished before the cut, and makes its children anew."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID, uuid5

from django.db.models import QuerySet

from waypost.forks import cuts, family
from waypost.runs.database import sql
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.engine import grants
from waypost.runs.engine.order import PLACE
from waypost.runs.engine.scope import FALLBACK_SCOPE
from waypost.runs.models import BlobUse, Run, Signal, Step
from waypost.runs.models.run import in_family
from waypost.runs.models.step import ANY_ARGUMENTS, COPIED_FROM, LEFT_OPEN
from waypost.runs.state import blobs, events, lifecycle
from waypost.runs.workspace import history
from waypost.tools.llm import transcripts
from waypost.tools.models import Effect, Reuse

IN_A_TURN = re.compile(r"\[(\d+)\]/")

# New ids come in the order of the calls' places, which makes the marks that held a place needless.
COPY = f"""
WITH old AS MATERIALIZED (
    SELECT nextval((SELECT pg_get_serial_sequence('waypost_step', 'id')::regclass)) AS new_id, * FROM (
        SELECT * FROM waypost_step JOIN waypost_checkpoint ON step_id = id
        WHERE run_id = %(old)s AND ended_at < %(until)s AND id <> ALL(%(left_out)s::bigint[])
        ORDER BY CASE WHEN marks = '{{}}' THEN id ELSE coalesce(
            (SELECT substr(mark, {len(PLACE) + 1})::float8 FROM unnest(marks) AS mark WHERE mark ^@ '{PLACE}'), id
        ) END
    ) AS in_order
), step AS (
    INSERT INTO waypost_step (id, run_id, key, kind, name, status, inputs, fingerprint, versions, marks, folded,
                              started_at, due_at, ended_at)
    SELECT new_id, %(new)s, key, kind, name, status, inputs, fingerprint, versions,
           CASE WHEN marks = '{{}}' AND kind <> 'model' THEN marks ELSE ARRAY(
               SELECT mark FROM unnest(marks) AS mark WHERE NOT mark ^@ '{PLACE}'
               UNION SELECT '{ANY_ARGUMENTS}' WHERE kind = 'model'
           ) END,
           folded AND id NOT IN (SELECT unnest(%(unfolded)s::bigint[])), started_at, due_at, ended_at
    FROM old RETURNING folded
), checkpoint AS (
    INSERT INTO waypost_checkpoint (step_id, output, digest, via, agent_version, context, position)
    SELECT new_id, output, {cuts.seal("%(new)s::uuid")}, via, agent_version,
           jsonb_build_object('{COPIED_FROM}', run_id) || (context - 'budget_left'), position
    FROM old
)
UPDATE waypost_run SET live_checkpoints = (SELECT count(*) FROM step WHERE NOT folded),
    writes = greatest(writes, (SELECT max(position) FROM old))
WHERE id = %(new)s RETURNING (SELECT count(*) FROM step)
"""
KEEP_BLOBS = """
INSERT INTO waypost_blobuse (run_id, blob_id, name, media_type, size)
SELECT %s, blob_id, '', '', size FROM waypost_blobuse WHERE run_id = %s ON CONFLICT DO NOTHING"""
NAMING_ARTIFACTS = """
SELECT output FROM waypost_step JOIN waypost_checkpoint ON step_id = id
WHERE run_id = %s AND (substr(output, 1, 1) = '@' OR position('"digest":"'::bytea IN output) > 0)"""


@dataclass
class Part:
    """What is copied of one run of the original's tree."""

    run: Run
    until: datetime
    # A child that had come to its end is copied with that end, and does not run again.
    is_whole: bool = False

    def __post_init__(self) -> None:
        finished = self.run.steps.filter(ended_at__lt=self.until)
        self.left_out = list(
            finished.filter(key__startswith="undo:", key__regex=cuts.UNDO_KEY).values_list("id", flat=True)
        )
        # Without the call that fell back, that call's own function would follow what its fallback has done.
        if inner := dict(finished.filter(key__contains=FALLBACK_SCOPE).values_list("id", "key")):
            outer = {id: key.partition(FALLBACK_SCOPE)[0] for id, key in inner.items()}
            copied = set(finished.filter(key__in=outer.values()).values_list("key", flat=True))
            self.left_out += [id for id, key in outer.items() if key not in copied]

    @property
    def steps(self) -> QuerySet[Step]:
        return self.run.steps.filter(ended_at__lt=self.until).exclude(id__in=self.left_out)


def parts(root: Run, cut: cuts.Cut) -> Iterator[tuple[Part, str]]:
    """Each with the key of the call that spawned it, a parent before its children."""
    children: dict[UUID | None, dict[UUID, Run]] = defaultdict(dict)
    for run in family.tree(root.id).exclude(parent=None):
        children[run.parent_id][run.id] = run
    ahead = [(Part(root, cut.at), "")]
    while ahead:
        yield (found := ahead.pop())
        part = found[0]
        if own := children.get(part.run.id):
            for key in part.steps.filter(kind="spawn").order_by("-id").values_list("key", flat=True):
                if child := own.get(uuid5(part.run.id, key)):
                    is_whole = _has_ended(child, part, cut)
                    ahead.append((Part(child, cuts.END if is_whole else cut.at, is_whole), key))


def _has_ended(child: Run, parent: Part, cut: cuts.Cut) -> bool:
    if child.ended_at is None:
        return False
    if (parent.is_whole and not child.detached) or (child.ended_at < cut.at and not cuts.was_swept_along(child)):
        return True
    return cuts.cancels_of(child).filter(ended_at__lt=parent.until).exists()


def copy_tree(fork: Run, original: Run, cut: cuts.Cut) -> int:
    """Returns how many steps were copied."""
    made, count = {original.id: fork}, 0
    for part, key in parts(original, cut):
        if parent_id := part.run.parent_id:
            made[part.run.id] = _child(made[parent_id], key, part)
        count += _copy(part, made[part.run.id])
    return count


def tools_for(like: Run, parent: Run | None) -> dict[str, Any]:
    """As for a run that is submitted or spawned today. Without the code, the original's stay."""
    agent = registry.find("agent", like.agent)
    if not isinstance(agent, AgentDefinition):
        return {}
    if parent is None:
        return {"tools": None if agent.tools is None else list(agent.tools), "tools_inferred": False}
    above = registry.find("agent", parent.agent, parent.version)
    return grants.for_child_of(
        parent, grants.declared(parent, above if isinstance(above, AgentDefinition) else None), agent
    )


def _child(parent: Run, key: str, part: Part) -> Run:
    old = part.run
    ending = ("version", "status", "reason", "detail", "result", "created_at", "ended_at")
    child = family.new_run(
        old,
        id=uuid5(parent.id, key),
        parent=parent,
        root_id=parent.tree_id,
        observe=parent.observe,
        forked_from=old.id,
        first_id=old.known_id,
        **(
            {name: getattr(old, name) for name in ending} | {"woken": False}
            if part.is_whole
            else tools_for(old, parent)
        ),
    )
    child.save(force_insert=True)
    if part.is_whole:
        events.log(
            child.id,
            "run.status",
            status=child.status,
            reason=child.reason,
            agent=child.agent,
            version=child.version,
            copied_from=old.id,
        )
    else:
        lifecycle.admit(child)
    return child


def _copy(part: Part, new: Run) -> int:
    old = part.run
    values = {"old": old.id, "new": new.id, "until": part.until, "left_out": part.left_out, "unfolded": _unfolded(part)}
    [(count,)] = sql.rows(COPY, values)
    _inherit_writes(part, new)
    _keep_blobs(old, new)
    history.copy(old.id, new.id, part.steps)
    copy_signals(old.id, new)
    if asked := list(part.steps.filter(kind="model").values_list("key", flat=True)):
        transcripts.copy(old.id, new.id, asked)
    return count


def _unfolded(part: Part) -> list[int]:
    """The steps that were folded away by a turn that is not copied, so that replay must come to them again."""
    folded = list(part.steps.filter(folded=True).values_list("id", "key", "kind"))
    turns = dict(part.steps.filter(kind="turn").values_list("key", "versions")) if folded else {}
    # By loop, the branches that its last copied turn left open. The turns that began them did not fold them.
    in_order = sorted(turns, key=lambda turn: int(turn.rpartition("@")[2]))
    left_open = {turn.rpartition("@")[0]: tuple(turns[turn].get(LEFT_OPEN, {}).values()) for turn in in_order}

    def stays(key: str, kind: str) -> bool:
        loop, _, number = key.rpartition("@")
        if kind == "turn" and f"{loop}@{int(number) + 1}" in turns:
            return True
        around = ((key[: found.start()], found[1]) for found in IN_A_TURN.finditer(key))
        return any(f"{loop}@{number}" in turns and not key.startswith(left_open[loop]) for loop, number in around)

    return [id for id, key, kind in folded if not stays(key, kind)]


def _inherit_writes(part: Part, new: Run) -> None:
    """A copied write counts as used, and the fork relies on its staying done."""
    own = list(part.run.effects.filter(status=Effect.Status.DONE, undoes=None).values_list("id", "step_key"))
    reused = list(part.run.reuses.exclude(how=Reuse.How.REPEATED).values_list("effect", "step_key", "how"))
    if writes := [(effect, key, Reuse.How.INHERITED) for effect, key in own] + reused:
        ended = dict(part.steps.filter(key__in={key for _, key, _ in writes}).values_list("key", "ended_at"))
        rows = [
            Reuse(effect_id=effect, run=new, step_key=key, how=how, at=at)
            for effect, key, how in writes
            if (at := ended.get(key))
        ]
        Reuse.objects.bulk_create(rows, batch_size=2000, ignore_conflicts=True)


def _keep_blobs(old: Run, new: Run) -> None:
    """Only the artifacts that its input and its copies name are its own."""
    sql.rows(KEEP_BLOBS, [new.id, old.id])
    if artifacts := list(old.blob_uses.exclude(name="")):
        stored = [bytes(new.input), *(bytes(output) for (output,) in sql.rows(NAMING_ARTIFACTS, [new.id]))]
        large = blobs.read_all(filter(None, map(blobs.pointee, stored)))
        digests = {digest for data in (*stored, *large.values()) for digest in blobs.artifacts_in(data)}
        kept = [use for use in artifacts if use.blob_id in digests]
        for use in kept:
            use.pk, use.run = None, new
        BlobUse.objects.bulk_create(kept, ignore_conflicts=True)


def copy_signals(old_id: UUID, new: Run) -> None:
    """A signal is sent once, to whichever run of the family is acting, so a new fork gets those of them all.

    Its time tells it from any other, as they are sent one by one under a lock. What a copied call took stays taken.
    """
    line = Run.objects.filter(in_family(new.known_id), observe=False).values_list("id", flat=True)
    sent = list(Signal.objects.filter(run__in=[*line, old_id, new.id]).order_by("sent_at", "id"))
    if not (owners := {signal.run_id for signal in sent} - {new.id}):
        return
    copied = set(new.steps.filter(kind="signal").values_list("key", flat=True))
    taken = {one.sent_at: one.consumed_by for one in sent if one.run_id == old_id and one.consumed_by in copied}
    distinct = {signal.sent_at: signal for signal in sent}.values()
    new.signals.all().delete()
    for signal in distinct:
        signal.pk, signal.run, signal.consumed_by = None, new, taken.get(signal.sent_at, "")
    Signal.objects.bulk_create(distinct, batch_size=2000, ignore_conflicts=True)
    for owner in owners:
        sql.rows(KEEP_BLOBS, [new.id, owner])
