"""Runs that hand over to each other form a chain. Finding one of them takes one index probe, however long it is."""

from collections.abc import Callable

from django.db.models import QuerySet
from django.db.models.expressions import RawSQL

from waypost.runs.models import Run, Status
from waypost.runs.state import lifecycle

WITH_DESCENDANTS = """
WITH RECURSIVE tree AS (
    SELECT id FROM waypost_run WHERE id = %s OR chain_id = %s::uuid
    UNION ALL
    SELECT run.id FROM waypost_run AS run JOIN tree ON run.parent_id = tree.id
) SELECT id FROM tree"""


def current(run: Run) -> Run:
    """The run itself, unless it has handed over. Then the latest of its chain, which has the status and the result."""
    if run.status != Status.HANDED_OVER:
        return run
    return Run.objects.filter(chain_id=run.chain_id).order_by("link", "created_at").last() or run


def lock_current(run: Run, lock: Callable[[Run], Run] = lambda run: lifecycle.lock(run.id)) -> Run:
    """It may hand over while this waits for the lock."""
    while (run := lock(current(run))).status == Status.HANDED_OVER and current(run) != run:
        pass
    return run


def first(run: Run) -> Run:
    """The one that was submitted or spawned. Pruning keeps it for as long as the chain goes on."""
    return (run.link and run.chain_id and Run.objects.filter(id=run.chain_id).first()) or run


def before(run: Run) -> QuerySet[Run]:
    """The runs that have handed over on the way to this one, as far as they are not pruned."""
    earlier = Run.objects.filter(chain_id=run.chain_id, link__lt=run.link, status=Status.HANDED_OVER)
    return earlier.defer(*lifecycle.BULKY) if run.link else earlier.none()


def with_descendants(run: Run) -> RawSQL:
    """A subquery for the ids of the run, of the rest of its chain, and of all their descendants."""
    return RawSQL(WITH_DESCENDANTS, [run.id, run.chain_id])


def unlisted(status: str | None) -> list[str]:
    """The statuses that a list leaves out. It shows a chain once, by its latest run, unless a status is asked for."""
    return [] if status else [Status.HANDED_OVER]
