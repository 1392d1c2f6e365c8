"""Where a fork leaves its original: a moment in the order in which the steps of its whole tree were committed."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from uuid import UUID

from django.db.models import Min, Q, QuerySet

from waypost.forks import family
from waypost.runs.database import sql
from waypost.runs.engine.scope import FALLBACK_SCOPE
from waypost.runs.errors import Refused
from waypost.runs.models import Event, Run, Snapshot, Status, Step
from waypost.runs.state import lifecycle, secrets
from waypost.runs.text import clean
from waypost.tools.models import Effect, Reuse

# With room for a time zone.
START, END = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
# The calls that `cancel --undo` made. Any key that an agent's code gives has a count in it.
UNDO_KEY = "^undo:[^#]*$"


def seal(run_id: str) -> str:
    """`saved_steps.seal` in SQL."""
    parts = (f"convert_to({part}::text, 'UTF8')" for part in (run_id, "key", "status", "fingerprint"))
    return "sha256(" + " || '\\x00'::bytea || ".join([*parts, "output"]) + ")"


FIRST_DAMAGED = f"""
SELECT ended_at, run_id, key FROM waypost_step LEFT JOIN waypost_checkpoint ON step_id = id
WHERE run_id = ANY(%s) AND ended_at IS NOT NULL AND (
    digest IS NULL OR digest <> {seal("run_id")} OR CASE WHEN substr(output, 1, 1) = '@' THEN NOT EXISTS (
        SELECT FROM waypost_blob AS blob
        WHERE blob.digest = encode(substr(output, 2), 'escape') AND blob.digest = encode(sha256(blob.data), 'hex')
    ) END
) ORDER BY ended_at LIMIT 1"""
MISSING_STEPS = """
SELECT id FROM waypost_run AS run WHERE id = ANY(%s)
AND live_checkpoints > (SELECT count(*) FROM waypost_step WHERE run_id = run.id AND NOT folded AND ended_at IS NOT NULL)
"""


@dataclass(frozen=True)
class Cut:
    # What finished before this is copied.
    at: datetime
    run_id: UUID
    # Empty for the start or the end of that run.
    key: str
    why: str


def find(run: Run, key: str | None) -> Cut:
    """At that call, or else at the first that went wrong. It is never after one that cannot be copied."""
    runs = list(family.tree(run.tree_id))
    limits = list(_not_to_be_copied([one.id for one in runs]))
    wanted = [_at_key(*named(run, key))] if key is not None else [*_failures(runs), _at_end(family.root_of(run), runs)]
    cut = min([*wanted, *limits], key=lambda cut: cut.at)
    while earlier := _before_open_fallback(runs, cut):
        cut = earlier
    return cut


def _before_open_fallback(runs: list[Run], cut: Cut) -> Cut | None:
    """An unfinished call's fallback is not copied, so no later files may be, which would hold its change already."""
    changes = Snapshot.objects.filter(run__in=runs)
    for id, run_id, key in changes.filter(step_key__contains=FALLBACK_SCOPE).values_list("id", "run", "step_key"):
        finished, outer = Step.objects.filter(run=run_id, ended_at__lt=cut.at), key.partition(FALLBACK_SCOPE)[0]
        later = changes.filter(run=run_id, id__gt=id, step_key__in=finished.values("key"))
        if (
            not finished.filter(key=outer).exists()
            and later.exclude(step_key__startswith=outer + FALLBACK_SCOPE).exists()
        ):
            earlier = _before(run_id, key, "whose fallback had changed the workspace")
            if earlier.at < cut.at:
                return earlier
    return None


def named(run: Run, typed: str) -> tuple[Run, str]:
    """The run, of this one and its descendants, that has such a call, branch or turn, and its key as it is stored."""
    key = clean(typed).strip().removesuffix("/")
    if key and _within(run.id, key).exists():
        return run, key
    below = Run.objects.filter(root=run.tree_id, depth__gt=run.depth).values("id")
    calls = Step.objects.filter(Q(run=run) | Q(run__in=below)).exclude(key__regex=UNDO_KEY)
    mask = secrets.mask(run.id)
    shown = [(mask.text(stored), owner, stored) for owner, stored in calls.order_by("id").values_list("run", "key")]
    found = [(owner, stored) for text, owner, stored in shown if key in (text, stored)]
    if len(found) == 1:
        return Run.objects.defer(*lifecycle.BULKY).get(id=found[0][0]), found[0][1]
    if found:
        owners = ", ".join(dict.fromkeys(str(owner)[:8] for owner, _ in found[:5]))
        raise Refused(f"{len(found)} steps have the key {key!r}, in the runs {owners}. Fork the run that you mean.")
    keys = list(dict.fromkeys(text for text, _, _ in shown))
    nearest = get_close_matches(key[:200], keys, n=5, cutoff=0.4) or keys[:5]
    hint = f"The nearest: {', '.join(nearest)}." if nearest else "It has no steps."
    raise Refused(f"Run {run.id} has no step {key[:200]!r}. {hint}")


def _within(run_id: UUID, key: str) -> QuerySet[Step]:
    """A call with its fallback's, or all those of a branch, a task, a turn or a whole `each`."""
    loop, _, turn = key.rpartition("@")
    inside = Q(key=key) | Q(key__startswith=f"{key}[") | Q(key__startswith=f"{key}/")
    if turn.isdecimal():
        inside |= Q(key__startswith=f"{loop}[{turn}]/")
    return Step.objects.filter(inside, run=run_id).exclude(key__regex=UNDO_KEY)


def _at_key(run: Run, key: str) -> Cut:
    first = _within(run.id, key).aggregate(at=Min("ended_at"))["at"]
    return Cut(first or (run.parent_id and run.ended_at) or END, run.id, key, "as asked")


def _before(run_id: UUID, key: str, why: str, at: datetime | None = None) -> Cut:
    """A fallback cannot be taken up without the call that fell back."""
    key = key.partition(FALLBACK_SCOPE)[0]
    run = Run.objects.defer(*lifecycle.BULKY).get(id=run_id)
    return Cut(min(_at_key(run, key).at, at or END), run_id, key, why)


def _failures(runs: list[Run]) -> Iterator[Cut]:
    failed = Step.objects.filter(run__in=runs, status=Step.Status.FAILED).exclude(key__regex=UNDO_KEY)
    if first := failed.order_by("ended_at").values_list("run", "key").first():
        yield _before(*first, "the first call that failed")
    ended = [run for run in runs if run.parent_id and run.ended_at and run.status != Status.SUCCEEDED]
    for child in sorted(ended, key=lambda run: run.ended_at or END):
        if not was_swept_along(child) and not cancels_of(child).exists():
            key = _first_unfinished([child])[1]
            yield Cut(child.ended_at or END, child.id, key, f"where its child {child} ended as {child.status}")
            return


def was_swept_along(child: Run) -> bool:
    """Whether it ended only because its parent did."""
    return child.status == Status.CANCELLED and child.detail in (lifecycle.PARENT_ENDED, lifecycle.PARENT_STOPPED)


def cancels_of(child: Run) -> QuerySet[Step]:
    return Step.objects.filter(run=child.parent_id, kind="child", name=f"cancel:{str(child.known_id)[:13]}")


def _at_end(root: Run, runs: list[Run]) -> Cut:
    run_id, key = _first_unfinished(runs)
    return Cut(END, run_id or root.id, key, "the first unfinished call" if key else "since no call failed")


def _first_unfinished(runs: list[Run]) -> tuple[UUID | None, str]:
    unfinished = Step.objects.filter(run__in=runs, ended_at=None).exclude(kind="child").exclude(key__regex=UNDO_KEY)
    return unfinished.order_by("started_at").values_list("run", "key").first() or (None, "")


def _not_to_be_copied(runs: list[UUID]) -> Iterator[Cut]:
    """A copy would put a new digest on damage, or tell the agent that a write stands which does not."""
    for at, run_id, key in sql.rows(FIRST_DAMAGED, [runs]):
        yield _before(run_id, key, "whose checkpoint is damaged", at)
    for (run_id,) in sql.rows(MISSING_STEPS, [runs]):
        kept = Step.objects.filter(run=run_id).values("key")
        lost = Event.objects.filter(run=run_id, kind="step.finished").exclude(key__in=kept).order_by("id")
        at, key = lost.values_list("at", "key").first() or (START, "")
        yield Cut(at, run_id, key, "where a checkpoint is missing")
    undone = Effect.objects.filter(run__in=runs, status=Effect.Status.UNDONE).values_list("run", "step_key")
    relied_on = Reuse.objects.filter(run__in=runs, effect__status=Effect.Status.UNDONE).values_list("run", "step_key")
    if calls := {*undone, *relied_on}:
        steps = Step.objects.filter(run__in=runs, key__in={key for _, key in calls}).exclude(ended_at=None)
        in_order = steps.order_by("ended_at").values_list("run", "key")
        if call := next((one for one in in_order if one in calls), None):
            yield _before(*call, "the first write that was undone")
