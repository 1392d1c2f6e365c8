"""Durable time and signals: `now`, `sleep` and `wait_for`."""

from datetime import datetime, timedelta
from typing import Any

from waypost.runs import codec
from waypost.runs.database import clock
from waypost.runs.engine import branching
from waypost.runs.engine.call import Call
from waypost.runs.engine.scope import Scope
from waypost.runs.errors import TimedOut
from waypost.runs.models import Reason, Signal, Step, Wait
from waypost.runs.state import blobs
from waypost.runs.text import require_label


def now(scope: Scope) -> datetime:
    call = Call(scope, "now", "now")
    if call.finished:
        return call.outcome()
    call.go_live()
    call.finish(codec.encode(call.journal.read(clock.now)))
    return call.conclude()


def sleep(scope: Scope, duration: timedelta) -> None:
    call = Call(scope, "sleep", "sleep")
    if call.finished:
        return call.outcome()
    call.go_live()

    def finish_or_wait() -> Wait | None:
        due = deadline(call, duration)
        if due and due > call.journal.now:
            return call.add_wait(
                Reason.TIMER, f"It sleeps until {clock.in_words(due)}, and wakes by itself.", due_at=due
            )
        call.finish(codec.encode(None))
        return None

    call.decide(finish_or_wait)
    return call.conclude()


def deadline(call: Call, timeout: timedelta | None) -> datetime | None:
    """Inside a journal transaction. Counted from the call's first pass, however often it is replayed."""
    due = call.record.due_at if call.record else None
    if due is None and timeout is not None:
        due = call.journal.now + timeout
    call.open(due_at=due)
    return due


def wait_for(scope: Scope, name: str, schema: Any, timeout: timedelta | None) -> Any:
    call = Call(scope, "signal", f"wait_for:{branching.label(require_label(name, 'The name of a signal'))}")
    if call.finished:
        return call.outcome(schema)
    call.go_live()
    json_schema = {} if schema is Any else codec.json_schema(schema)

    def take_or_wait() -> Wait | None:
        due = deadline(call, timeout)
        if (payload := _take_signal(call, name, schema, due)) is not None:
            call.finish(codec.pinned(payload, schema))
        elif due and due <= call.journal.now:
            call.fail(TimedOut(f"No signal {name} arrived by {clock.in_words(due)}."))
        else:
            until = f" until {clock.in_words(due)}" if due else ""
            detail = (
                f"It waits{until} for the signal {name}, which `waypost signal {call.session.run.id} {name}` sends."
            )
            return call.add_wait(Reason.SIGNAL, detail, topic=name, due_at=due, schema=json_schema)
        return None

    call.decide(take_or_wait)
    return call.conclude(schema)


def _take_signal(call: Call, name: str, schema: Any, due: datetime | None) -> bytes | None:
    """One that does not fit is dropped, unless another branch waits for that name too."""
    run, after = call.session.run, 0
    unread = Signal.objects.filter(run=run, name=name, consumed_by="", **({"sent_at__lte": due} if due else {}))
    rivals = run.steps.filter(folded=False, name=call.name, status=Step.Status.IN_PROGRESS).exclude(key=call.key)
    while signal := unread.filter(id__gt=after).order_by("id").first():
        after, payload, this = signal.id, blobs.unpack(signal.payload), Signal.objects.filter(id=signal.id)
        try:
            codec.decode(payload, schema)
        except codec.Mismatch as error:
            if not rivals.exists():
                this.update(consumed_by=call.key)
                call.log("signal.refused", name=name, detail=str(error), payload=codec.readable(payload))
        else:
            this.update(consumed_by=call.key)
            return payload
    return None
