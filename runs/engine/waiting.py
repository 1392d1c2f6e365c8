"""Durable time and signals: `now`, `sleep` and `wait_for`."""

import math
from datetime import datetime, timedelta
from typing import Any

from waypost.runs import codec, conf
from waypost.runs.database import clock
from waypost.runs.engine import branching
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.session import Session
from waypost.runs.errors import TimedOut
from waypost.runs.models import Reason, Signal, Step, Wait
from waypost.runs.models.budget import run_meter
from waypost.runs.state import blobs, seam
from waypost.runs.text import require_label


def now(scope: Scope) -> datetime:
    step = LiveStep(scope, "now", "now")
    if step.finished:
        return step.outcome()
    step.go_live()
    step.finish(codec.encode(step.journal.read(clock.now)))
    return step.conclude()


def sleep(scope: Scope, duration: timedelta) -> None:
    step = LiveStep(scope, "sleep", "sleep")
    scope.order.note_sleep(duration)
    if step.finished:
        return step.outcome()
    if step.saved and (dry_run := scope.session.dry_run) and dry_run.past_sleeps:
        return step.check_order()
    step.go_live()

    run = scope.session.run
    if run.first_id and not step.saved and (since := seam.above.fork(scope.session).asleep_since(step)):
        step.open(due_at=since + duration, took=(step.journal.read(clock.now) - since).total_seconds())

    def finish_or_wait() -> Wait | None:
        due = deadline(step, duration)
        if due and due > max(run.deadline, step.journal.now):
            return block_before_deadline(step, due)
        if due and due > step.journal.now:
            return step.add_wait(
                Reason.TIMER, f"It sleeps until {clock.in_words(due)}, and wakes by itself.", due_at=due
            )
        step.finish(codec.encode(None))
        return None

    step.decide(finish_or_wait)
    return step.conclude()


def block_before_deadline(step: LiveStep, due: datetime) -> Wait:
    run = step.session.run
    detail = (
        f"It would sleep until {clock.in_words(due)}, but fails at its deadline, {clock.in_words(run.deadline)}. "
        f"An admin can give it longer than {math.ceil((due - run.created_at).total_seconds()):,} seconds: "
        f"`{conf.program()} budget {run.id} --raise duration=SECONDS`."
    )
    return step.add_wait(Reason.BUDGET_EXCEEDED, detail, topic=run_meter(run.id), cap="duration")


def deadline(step: LiveStep, timeout: timedelta | None, took: float = 0) -> datetime | None:
    """Inside a journal transaction. Counted from the call's first pass, however often it is replayed."""
    due = step.saved.due_at if step.saved else None
    if due is None and timeout is not None:
        due = step.journal.now + timeout
    step.open(due_at=due, took=took)
    return due


def wait_for(scope: Scope, name: str, schema: Any, timeout: timedelta | None) -> Any:
    step = LiveStep(scope, "signal", f"wait_for:{branching.label(require_label(name, 'The name of a signal'))}")
    if step.finished:
        return step.outcome(schema)
    step.go_live()
    json_schema = {} if schema is Any else codec.json_schema(schema)

    def take_or_wait() -> Wait | None:
        due = deadline(step, timeout)
        try:
            payload = _take_signal(step, name, schema, due)
        except codec.Unrestorable as error:
            detail = f"Signal {name} came, but cannot be read ({error}). A developer can fix that; then resume."
            return step.add_wait(Reason.ERROR, detail)
        if payload is not None:
            step.finish(codec.pinned(payload, schema))
        elif due and due <= step.journal.now:
            step.fail(TimedOut(f"No signal {name} arrived by {clock.in_words(due)}."))
        else:
            until = f" until {clock.in_words(due)}" if due else ""
            command = f"{conf.program()} signal {step.session.run.id} {name}"
            detail = f"It waits{until} for the signal {name}, which `{command}` sends."
            return step.add_wait(Reason.SIGNAL, detail, topic=name, due_at=due, schema=json_schema)
        return None

    step.decide(take_or_wait)
    return step.conclude(schema)


def give_back_signals(session: Session) -> None:
    """Replay may not come this way again: it passes over the finished turns of a `loop`."""
    if (keys := list(session.given_back)) and not session.dry_run:
        taken = Signal.objects.filter(run=session.run, consumed_by__in=keys)
        session.journal.transaction(lambda: taken.update(consumed_by=""))
        session.given_back.difference_update(keys)


def _take_signal(step: LiveStep, name: str, schema: Any, due: datetime | None) -> bytes | None:
    """One that does not fit is dropped, unless another branch waits for that name too."""
    run, after = step.session.run, 0
    free = ["", *step.session.given_back]
    unread = Signal.objects.filter(run=run, name=name, consumed_by__in=free, **({"sent_at__lte": due} if due else {}))
    rivals = run.steps.filter(folded=False, name=step.name, status=Step.Status.IN_PROGRESS).exclude(key=step.key)
    while signal := unread.filter(id__gt=after).order_by("id").first():
        after, payload, this = signal.id, blobs.unpack(signal.payload), Signal.objects.filter(id=signal.id)
        try:
            codec.decode(payload, schema)
        except codec.Unrestorable:
            raise
        except codec.Mismatch as error:
            if not rivals.exists():
                this.update(consumed_by=step.key)
                step.log("signal.refused", name=name, detail=str(error), payload=codec.readable(payload))
        else:
            this.update(consumed_by=step.key)
            return payload
    return None
