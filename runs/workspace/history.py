"""Which tree a run has, and which step made it."""

from collections.abc import Iterable
from uuid import UUID

from django.db.models import Q, QuerySet

from waypost.runs.database import prepared
from waypost.runs.models import Snapshot, Step
from waypost.runs.workspace import trees
from waypost.runs.workspace.trees import EMPTY, Change

LATEST = "SELECT after FROM waypost_snapshot WHERE run_id = %s ORDER BY id DESC LIMIT 1"
# In a mark of a tool call that writes outside, before the tree that it is given.
GIVEN = "files "


def latest(run_id: UUID) -> str:
    return next((tree for (tree,) in prepared.rows(LATEST, [run_id])), EMPTY)


def first(run_id: UUID) -> Snapshot | None:
    """Usually a checkout."""
    return Snapshot.objects.filter(run=run_id).order_by("id").first()


def since_first(run_id: UUID, tree: str) -> tuple[str, Change]:
    """With the key of the step that made the first. Where that would show nothing, every file counts as new."""
    start = first(run_id)
    if start and tree and tree != start.after:
        return start.step_key, Change(start.after, tree)
    return "", Change(EMPTY, tree)


def change_by(run_id: UUID, key: str) -> Change | None:
    found = Snapshot.objects.filter(run=run_id, step_key=key).values_list("before", "after").first()
    return Change(*found) if found else None


def given(marks: Iterable[str]) -> str | None:
    return next((mark.removeprefix(GIVEN) for mark in marks if mark.startswith(GIVEN)), None)


def shown_for(step: Step) -> Change | None:
    """What it changed, or for a tool that writes outside, what it is given."""
    tree = given(step.marks)
    return change_by(step.run_id, step.key) if tree is None else since_first(step.run_id, tree)[1]


def record(run_id: UUID, key: str, change: Change) -> None:
    """In the transaction of the step's checkpoint."""
    before = latest(run_id)
    if (after := trees.applied(run_id, before, change)) != before:
        Snapshot.objects.create(run_id=run_id, step_key=key, before=before, after=after)


def borrow(run_id: UUID, other_id: UUID, key: str) -> Change | None:
    """For a call that takes its result from one of another run, and so must leave what that one left."""
    if change := change_by(other_id, key):
        trees.keep(run_id, change.after, besides=change.before)
    return change


def copy(old_id: UUID, new_id: UUID, steps: QuerySet[Step]) -> None:
    """For a fork, which keeps all the blobs of its original."""
    rows = Snapshot.objects.filter(Q(step_key="") | Q(step_key__in=steps.values("key")), run=old_id).order_by("id")
    copies = [Snapshot(run_id=new_id, step_key=one.step_key, before=one.before, after=one.after) for one in rows]
    Snapshot.objects.bulk_create(copies, batch_size=2000)


def pass_on(old_id: UUID, new_id: UUID) -> None:
    """To a successor, which keeps the files as they are now and as they first were, and nothing in between."""
    if start := first(old_id):
        for change in (Change(EMPTY, start.after), Change(start.after, latest(old_id))):
            trees.keep(new_id, change.after, besides=change.before)
            record(new_id, "", change)
