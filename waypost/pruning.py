"""Removes finished trees of runs, a small transaction at a time.

What must outlast a run stays: `once` identities with their results, spend, and a record of each person's decision.
"""

import json
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from uuid import UUID

from django.db import transaction
from django.db.models import Count, Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce

from waypost.approvals.models import Decision, Request
from waypost.runs import codec
from waypost.runs.database import clock, sql
from waypost.runs.models import Blob, BlobPin, BlobUse, Charge, Event, Run, Status
from waypost.runs.state import blobs, secrets
from waypost.schedules.models import Schedule
from waypost.tools.models import Effect, Passage, Reuse, Transcript
from waypost.tools.models.effect import UNRESOLVED

TREES_PER_BATCH = 100
STEPS_PER_BATCH = 20_000
ARCHIVED = "decision.archived"

# An operator's or reviewer's act is any event with an actor. Signals carry data, not decisions.
DECISIONS = """
SELECT run.id, event.at, event.key, event.actor,
       jsonb_strip_nulls((event.data - 'detail') || jsonb_build_object(
           'event', event.kind, 'run', run.id, 'agent', run.agent, 'tenant', nullif(run.tenant, ''),
           'digest', request.digest, 'amount', request.amount::text, 'currency', nullif(request.currency, '')))::text
FROM waypost_event AS event JOIN waypost_run AS run ON run.id = event.run_id
LEFT JOIN waypost_request AS request ON request.id = (event.data ->> 'request')::uuid
WHERE event.run_id = ANY(%s) AND event.actor <> '' AND event.kind NOT IN ('signal.sent', 'wait.closed', 'run.status')
ORDER BY event.id
"""
# Only a named use makes a blob a download, so the runs that still hold an artifact take its name over.
# Never another tenant's, which has only to mention a digest to hold it.
PASS_ON_NAMES = """
UPDATE waypost_blobuse AS heir SET name = gone.name, media_type = gone.media_type FROM waypost_blobuse AS gone
WHERE gone.run_id = ANY(%s) AND gone.name <> '' AND heir.blob_id = gone.blob_id AND heir.run_id <> ALL(%s)
  AND (SELECT tenant FROM waypost_run WHERE id = heir.run_id) = (SELECT tenant FROM waypost_run WHERE id = gone.run_id)
  AND NOT EXISTS (
    SELECT FROM waypost_blobuse JOIN waypost_run AS run ON run.id = run_id
    WHERE blob_id = heir.blob_id AND name <> '' AND run_id <> ALL(%s)
      AND tenant = (SELECT tenant FROM waypost_run WHERE id = heir.run_id)
  )
"""
DELETE_JOURNAL = (
    "DELETE FROM waypost_checkpoint USING waypost_step WHERE step_id = waypost_step.id AND run_id = ANY(%s)",
    "DELETE FROM waypost_step WHERE run_id = ANY(%s)",
    "DELETE FROM waypost_event WHERE run_id = ANY(%s)",
)


def _ended_trees(before: datetime) -> QuerySet[Run]:
    """Roots whose whole tree had ended by then, with no effect that still needs an answer, a look or an undo."""
    undoing = Run.objects.filter(id=OuterRef("undo_by"), ended_at=None)
    troubled = Effect.objects.filter(Q(status__in=UNRESOLVED) | Q(duplicated=True) | Q(Exists(undoing)))
    descendants = Run.objects.filter(root=OuterRef("id"))
    return Run.objects.filter(
        ~Exists(descendants.filter(Q(ended_at=None) | Q(ended_at__gte=before))),
        ~Exists(troubled.filter(run=OuterRef("id"))),
        ~Exists(troubled.filter(run__root=OuterRef("id"))),
        parent=None,
        created_at__lt=before,
        ended_at__lt=before,
    )


def _unneeded_trees(before: datetime) -> QuerySet[Run]:
    """A chain's first run has its budget and the id that others know, and its last the result. They go last."""
    staying = Run.objects.filter(~Exists(_ended_trees(before).filter(id=OuterRef("id"))))
    of_its_chain = staying.filter(chain_id=OuterRef("id"))
    before_it = staying.filter(chain_id=OuterRef("chain_id"), link__lt=OuterRef("link"))
    return _ended_trees(before).filter(
        Q(chain_id=None) | ~Exists(of_its_chain), Q(link=0) | Q(status=Status.HANDED_OVER) | ~Exists(before_it)
    )


def prunable(before: datetime) -> QuerySet[Run]:
    """A fork must know all that its family has written, so they go together, under the first of them."""
    forks = Run.objects.filter(first_id=OuterRef("id"), observe=False)
    kept = forks.filter(~Exists(_unneeded_trees(before).filter(id=OuterRef("id"))))
    return _unneeded_trees(before).filter(Q(first_id=None) | Q(observe=True), ~Exists(kept))


def prune_runs(before: datetime) -> Iterator[Counter[str]]:
    """Yields what each batch removed."""
    remaining = prunable(before)
    while True:
        with transaction.atomic():
            free = remaining.select_for_update(skip_locked=True).order_by("created_at")
            roots = list(free.values_list("id", "created_at", "steps_done")[:TREES_PER_BATCH])
            if not roots:
                return
            files = _files_by_tree([root for root, _, _ in roots])
            while len(roots) > 1 and sum(steps + files[root] for root, _, steps in roots) > STEPS_PER_BATCH:
                roots.pop()
            # Asked again, now that they are locked: a fork or an undo may have been made just before.
            ids = list(prunable(before).filter(id__in=[root for root, _, _ in roots]).values_list("id", flat=True))
            removed = _remove([*ids, *Run.objects.filter(first_id__in=ids, observe=False).values_list("id", flat=True)])
        # Trees that must stay are not looked at again.
        remaining = prunable(before).filter(created_at__gte=roots[-1][1])
        yield removed


def _files_by_tree(roots: list[UUID]) -> Counter[UUID]:
    """Each weighs as much as a step, and a workspace may have a hundred thousand."""
    runs = Run.objects.filter(Q(id__in=roots) | Q(root__in=roots)).values("id")
    trees = BlobUse.objects.filter(run__in=runs).values_list(Coalesce("run__root", "run")).annotate(Count("id"))
    return Counter(dict(trees))


def archived(before: datetime) -> QuerySet[Event]:
    return Event.objects.filter(run=None, kind=ARCHIVED, at__lt=before)


def prune_decisions(before: datetime) -> int:
    removed = 0
    while True:
        with transaction.atomic():
            _allow_deleting_events()
            ids = list(archived(before).values_list("id", flat=True)[:5000])
            if not (batch := Event.objects.filter(id__in=ids).delete()[0]):
                return removed
        removed += batch


def with_transcripts(before: datetime) -> QuerySet[Run]:
    return Run.objects.filter(Exists(Transcript.objects.filter(run=OuterRef("id"))), ended_at__lt=before)


def prune_transcripts(before: datetime) -> int:
    """Returns the number of runs whose transcripts went."""
    ids = list(with_transcripts(before).values_list("id", flat=True))
    for start in range(0, len(ids), TREES_PER_BATCH):
        with transaction.atomic():
            for rows in (Transcript.objects, Passage.objects):
                rows.filter(run__in=ids[start : start + TREES_PER_BATCH]).delete()
    return len(ids)


def prune_uploads() -> int:
    """Returns the number of those that nothing else kept."""
    digests, removed = (
        list(BlobPin.objects.filter(expires_at__lte=clock.expression()).values_list("blob", flat=True)),
        0,
    )
    for start in range(0, len(digests), TREES_PER_BATCH):
        with transaction.atomic():
            removed += _remove_unused(set(digests[start : start + TREES_PER_BATCH]))
    return removed


def _allow_deleting_events() -> None:
    sql.rows("SET LOCAL waypost.pruning = 'on'")


def _remove(roots: list[UUID]) -> Counter[str]:
    members = list(Run.objects.filter(Q(id__in=roots) | Q(root__in=roots)).values_list("id", "depth", "steps_done"))
    ids = [run for run, _, _ in members]
    _archive_decisions(ids)
    # What a pruned run did can no longer be undone.
    Reuse.objects.filter(effect__run__in=ids).delete()
    Reuse.objects.filter(run__in=ids, run__observe=True).delete()
    _keep_identities(ids)
    Charge.objects.filter(run__in=ids).update(run=None, step_key="", detail="", refused_answer="")
    digests = set(BlobUse.objects.filter(run__in=ids).values_list("blob_id", flat=True))
    sql.rows(PASS_ON_NAMES, [ids, ids, ids])
    _allow_deleting_events()
    for statement in DELETE_JOURNAL:
        sql.rows(statement, [ids])
    Decision.objects.filter(request__run__in=ids).delete()
    Request.objects.filter(run__in=ids).update(replaces=None)
    Request.objects.filter(run__in=ids).only("id").delete()
    for depth in sorted({depth for _, depth, _ in members}, reverse=True):
        Run.objects.filter(id__in=ids, depth=depth).only("id").delete()
    _remove_unused(digests)
    return Counter(trees=len(roots), runs=len(ids), steps=sum(steps for _, _, steps in members))


def _archive_decisions(ids: list[UUID]) -> None:
    """Masked now, since a tree's secrets go with the tree."""
    masks, archived = secrets.masks(ids), []
    for run_id, at, key, actor, data in sql.rows(DECISIONS, [ids]):
        mask = masks[run_id]
        shown = {name: one if name == "amount" else mask.data(one) for name, one in json.loads(data).items()}
        archived.append(Event(at=at, kind=ARCHIVED, key=mask.text(key), actor=actor, data=shown))
    Event.objects.bulk_create(archived, batch_size=1000)


def _keep_identities(ids: list[UUID]) -> None:
    """Leaves of each `once` effect only what a rerun needs: its result, and the artifacts in that."""
    effects, masks = Effect.objects.filter(run__in=ids), secrets.masks(ids)
    for effect in effects.filter(status=Effect.Status.DONE).exclude(once="").select_for_update(no_key=True):
        result = None if effect.result is None else blobs.unpack(effect.result)
        # Its tree's secrets go with the tree, and could not be masked later.
        shown = {name: masks[effect.run_id].text(getattr(effect, name)) for name in ("step_key", "reference", "note")}
        Effect.objects.filter(id=effect.id).update(run=None, arguments=b"{}", result=result, **shown)
        blobs.pin_artifacts(effect.once_tenant, result or b"")
    effects.only("id").delete()


def _remove_unused(digests: set[str]) -> int:
    # Locked first, so that the later statements see any use that was being added.
    candidates = Blob.objects.filter(digest__in=digests).select_for_update(skip_locked=True)
    locked = set(candidates.values_list("digest", flat=True))
    BlobPin.objects.filter(blob__in=locked, expires_at__lte=clock.expression()).delete()
    # A schedule's are pinned until the next look, or they would be nobody's.
    scheduled = [
        BlobPin(blob_id=digest, tenant=tenant or "", expires_at=clock.expression())
        for tenant, given in Schedule.objects.values_list("tenant_id", "input")
        for digest in locked.intersection(blobs.artifacts_in(codec.encode(given)))
    ]
    BlobPin.objects.bulk_create(scheduled, ignore_conflicts=True)
    return Blob.objects.filter(digest__in=locked, uses=None, pins=None).only("digest").delete()[0]
