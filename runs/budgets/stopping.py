"""What becomes of a call that does not fit: it waits for room, blocks for an admin, or fails its run."""

from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar

from django.db import transaction

from waypost.runs import conf
from waypost.runs.budgets import charging, terms
from waypost.runs.budgets.caps import STEPS
from waypost.runs.budgets.charging import Shortfall
from waypost.runs.database import clock
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.models import BudgetPolicy, Meter, Reason, Run, Wait
from waypost.runs.state import lifecycle

T = TypeVar("T")

# Each booking wakes a few of those that wait for room; this is for the rest. Nothing announces unused steps.
LOOK_AGAIN_AFTER = timedelta(seconds=60)
LOOK_FOR_STEPS_AFTER = timedelta(seconds=1)


def decide(step: LiveStep, work: Callable[[], T | Wait]) -> T:
    """`LiveStep.decide` for work that may raise Shortfall. The wait is opened while the meters are still locked."""

    def attempt() -> T | Wait | Shortfall:
        try:
            return work()
        except Shortfall as short:
            if short.is_passing:
                return _wait_for_room(step, short)
            charging.wake_waiting([short.cap.meter])
            # An undo must not be lost to the very cap that an admin could raise.
            fails = short.cap.policy.when_exceeded == BudgetPolicy.Then.FAIL and not step.session.winding_down
            return short if fails else _block(step, short)

    decision: T | Shortfall = step.decide(attempt)
    if isinstance(decision, Shortfall):
        step.journal.read(lambda: _fail(step, decision))
        step.session.hand_back()
    return decision


def _evidence(step: LiveStep, short: Shortfall) -> str:
    cap = short.cap
    assert cap.limit is not None
    reserved = f" and {cap.show(cap.reserved)} reserved" if cap.reserved else ""
    need = "one more" if cap.unit == STEPS else f"up to {cap.show(short.needed)}"
    if cap.is_shared:
        return (
            f"{cap.label}, which all tenants share, has too little left (policy {cap.policy}), and {step} needs {need}."
        )
    return (
        f"{cap.label} is capped at {cap.show(cap.limit)} ({'raised above ' * cap.raised}policy {cap.policy}), "
        f"with {cap.show(cap.used)} used{reserved}, and {step} needs {need}."
    )


def _wait_for_room(step: LiveStep, short: Shortfall) -> Wait:
    now = step.journal.now
    Meter.objects.filter(key=short.cap.meter).update(awaited_until=now + LOOK_AGAIN_AFTER)
    return step.add_wait(
        Reason.SETTLING,
        f"{_evidence(step, short)} It goes on by itself if the calls under way leave enough.",
        topic=short.cap.meter,
        due_at=now + (LOOK_FOR_STEPS_AFTER if short.cap.unit == STEPS else LOOK_AGAIN_AFTER),
    )


def _block(step: LiveStep, short: Shortfall) -> Wait:
    cap = short.cap
    renews_at = cap.renews_at if cap.limit is not None and short.needed <= cap.limit else None
    later = f" Otherwise it goes on at {clock.in_words(renews_at)}." if renews_at else ""
    return step.add_wait(
        Reason.BUDGET_EXCEEDED,
        f"{_evidence(step, short)} An admin can raise the cap: "
        f"`{conf.program()} budget {step.session.run.id} --raise {cap.name}=LIMIT`.{later}",
        topic=cap.meter,
        due_at=renews_at,
        cap=cap.name,
        policy=cap.policy.id,
        limit=str(cap.limit),
        used=str(cap.used),
        needed=str(short.needed),
    )


@transaction.atomic
def _fail(step: LiveStep, short: Shortfall) -> None:
    """Both this run and the one whose cap it is. Unfenced, since ancestors must be locked first."""
    own = step.session.run
    locked = [lifecycle.lock(member.id) for member in terms.members_of(step.session)]
    if locked[-1].epoch != own.epoch:
        return
    for run in reversed(locked):
        if run.id in (own.id, short.cap.run) and not run.is_final and not run.stop:
            where = "" if run.id == own.id else f"In its descendant {own}: "
            lifecycle.stop(run, Run.Stop.BUDGET, where + _evidence(step, short))
