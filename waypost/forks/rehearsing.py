"""Tries the code of this process on a past run: a fork from its start that only observes, and reads from the record."""

import os
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from decimal import Decimal

from django.db import connection, transaction
from django.db.models import Exists, F, Min, OuterRef, Q, QuerySet, Sum

from waypost.approvals.models import Request
from waypost.forks import family, playing, starting
from waypost.runs import conf
from waypost.runs.control import lookup
from waypost.runs.database import clock
from waypost.runs.engine.execution import execute
from waypost.runs.models import Charge, Meter, Reason, Run, Status, Step, Wait
from waypost.runs.models.budget import run_meter
from waypost.runs.models.step import COPIED_FROM
from waypost.runs.state import events, lifecycle
from waypost.tools.models import Effect

# The waits that end by themselves. For any other, the record had no answer.
PASSING = (Reason.RETRY, Reason.PROVIDER, Reason.SETTLING, Reason.TIMER)


def past_runs(agent: str, last: int) -> list[Run]:
    """Newest first. One that was repaired is left to its fork, and one that was stopped has no end to compare."""
    forks = Run.objects.filter(first_id=OuterRef("id"), observe=False).exclude(forked_from=None)
    later = Run.objects.filter(first_id=OuterRef("first_id"), observe=False, created_at__gt=OuterRef("created_at"))
    ended = Run.objects.filter(agent=agent, status__in=[Status.SUCCEEDED, Status.FAILED], observe=False)
    ended = ended.exclude(reason__in=[Reason.DEADLINE, Reason.BUDGET_EXCEEDED])
    return list(ended.filter(~Exists(forks), ~Exists(later)).defer("result").order_by("-created_at")[:last])


def model_cost(run: Run) -> Decimal:
    return cost_of(Step.objects.filter(run__in=lookup.with_descendants(run.id), kind="model"))


def cost_of(calls: QuerySet[Step]) -> Decimal:
    """What these model calls cost, in the runs that made them."""
    made = {
        (origin or str(run), key)
        for run, key, origin in calls.values_list("run", "key", f"checkpoint__context__{COPIED_FROM}")
    }
    charges = Charge.objects.filter(run__in={run for run, _ in made}, kind=Charge.Kind.MODEL)
    by_call = charges.values_list("run", "step_key").annotate(Sum("cost"))
    return sum((cost for run, key, cost in by_call if (str(run), key) in made), Decimal(0))


def rehearse(
    original: Run, *, most_cost: Decimal, seconds: float, kept: Collection[str] = ()
) -> tuple[Run, list[Wait]]:
    """Returns the rehearsal, which has ended, and the waits at which it was stopped."""
    with transaction.atomic():
        run = starting.create(original, observe=True, rehearsal=True, depth=0, detached=False)
        events.log(run.id, "run.forked", original=original.id, observe=True)
        raised = Meter.objects.filter(run=original).values_list("raised", flat=True).first() or {}
        Meter.objects.create(key=run_meter(run.id), run=run, max_cost=most_cost, raised=raised)
        playing.keep_from_workers(run)
    try:
        with _keeping_leases(run):
            _play(run, playing.RehearsalHost(kept), time.monotonic() + seconds)
    finally:
        left = _stop(run)
    return Run.objects.get(id=run.id), left


def _open_waits(root: Run) -> QuerySet[Wait]:
    return Wait.objects.filter(run__in=family.tree_ids(root.id), closed_at=None).exclude(key=playing.REHEARSED)


def _play(root: Run, host: playing.RehearsalHost, until: float) -> None:
    while time.monotonic() < until:
        if run := _take_next(root):
            execute(run, host)
            continue
        passing = _open_waits(root).filter(Q(reason__in=PASSING) | Q(reason=Reason.CHILDREN, due_at__isnull=False))
        if not passing.exists():
            return
        if not passing.exclude(reason__in=[Reason.TIMER, Reason.CHILDREN]).exists():
            _let_time_pass(root, passing)
        if not _wake(passing.filter(due_at__lte=clock.expression())):
            time.sleep(0.2)


@transaction.atomic
def _let_time_pass(root: Run, timers: QuerySet[Wait]) -> None:
    """Nothing else can move, so every timer is brought forward by as much as the next one has left."""
    left = timers.aggregate(at=Min("due_at"))["at"] - clock.now()
    timers.update(due_at=F("due_at") - left)
    Step.objects.filter(run__in=family.tree_ids(root.id), ended_at=None).update(due_at=F("due_at") - left)


@transaction.atomic
def _wake(due: QuerySet[Wait]) -> bool:
    return any([lifecycle.wake(lifecycle.lock(wait.run_id), [wait], "due") for wait in due])  # noqa: C419


@transaction.atomic
def _take_next(root: Run) -> Run | None:
    waits = _open_waits(root).filter(run=OuterRef("id"))
    ready = family.tree(root.id).filter(Q(woken=True) | ~Exists(waits), ~Exists(waits.filter(key__startswith="!")))
    found = ready.filter(ended_at=None, owner="").select_for_update(no_key=True).order_by("created_at").first()
    if found is None:
        return None
    # As if it had only been handed back, so that no source is read again.
    lifecycle.lease(found, f"rehearse {os.getpid()}", cause=Run.Cause.HANDBACK)
    run = Run.objects.get(id=found.id)
    vars(run)["may_have_step_cap"] = True
    return run


@contextmanager
def _keeping_leases(root: Run) -> Iterator[None]:
    over, lease = threading.Event(), conf.lease()

    def renew() -> None:
        try:
            while not over.wait(conf.heartbeat_seconds()):
                family.tree(root.id).filter(status=Status.RUNNING).update(lease_until=clock.expression(lease))
        finally:
            connection.close()

    (thread := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@transaction.atomic
def _stop(root: Run) -> list[Wait]:
    left = list(_open_waits(root).exclude(reason=Reason.CHILDREN).order_by("id"))
    for id in family.tree(root.id).order_by("depth").values_list("id", flat=True):
        if not (run := lifecycle.lock(id)).is_final:
            lifecycle.end(
                run, Status.CANCELLED, detail=f"The rehearsal ended here. {left[0].detail if left else ''}".strip()
            )
    return left


def acts(rehearsal: Run) -> set[str]:
    """The names of the calls that write or ask a person, in it or in its original."""
    assert rehearsal.forked_from is not None
    old = Run.objects.get(id=rehearsal.forked_from)
    runs = [*lookup.with_descendants(old.id), *family.tree_ids(rehearsal.id)]
    effects = Effect.objects.filter(run__in=runs).values_list("tool", flat=True).distinct()
    asked = Request.objects.filter(run__in=runs).values_list("tool", flat=True).distinct()
    reused = Effect.objects.filter(reuses__run__in=runs).values_list("tool", flat=True).distinct()
    once = Step.objects.filter(run__in=runs, checkpoint__via="reused").values_list("name", flat=True).distinct()
    return {*effects, *asked, *reused, *once, "ask"}
