"""After a restore from a backup, an open run may already have done things that its journal no longer shows.

So each write that it comes to is first recorded as an attempt with an unknown outcome, and settled like any other.
So is each `once` action of any run, since runs submitted after the backup are forgotten with their identities.
"""

from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Max, Min, Value
from django.db.models.functions import Least

from waypost.runs.database import clock
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.errors import Refused
from waypost.runs.models import Run, Worker
from waypost.runs.state import blobs, chains, events, lifecycle
from waypost.tools.effects import ledger
from waypost.tools.effects.action import Action
from waypost.tools.effects.keys import UNRECORDED, Did
from waypost.tools.models import Effect, Restore
from waypost.tools.values import ToolCall

NOTE = "The database was restored from a backup, and the call may have been made after that was taken."
NOTE_FOR_ONCE = (
    "The database was restored from a backup, and a run that it lost may have acted under this once= identity, and "
    "under another key. Only a look-up by the arguments can tell, until an admin runs `restored --trust-once`."
)


@transaction.atomic
def mark_open_runs(taken_at: datetime, *, actor: str = "") -> int:
    now = clock.now()
    if taken_at > now:
        raise Refused(f"{clock.in_words(taken_at)} is in the future. Give the time at which the backup was started.")
    if worker := Worker.objects.alive().first():
        raise Refused(
            f"Worker {worker} is alive, and may send again what was already sent. Stop every worker first. "
            f"If it is only the backup that remembers it, try again after {clock.in_words(worker.expires_at)}."
        )
    open_runs = Run.objects.filter(ended_at=None)
    # PostgreSQL's LEAST ignores NULL, so this keeps the mark of an earlier restore too.
    marked = open_runs.update(lost_from=Least("lost_from", Value(taken_at)), lost_until=now)
    events.log_all(events.build(id, "run.restored", taken_at=taken_at) for id in open_runs.values_list("id", flat=True))
    Restore.objects.create(lost_from=taken_at, lost_until=now)
    events.log(None, "database.restored", actor=actor, taken_at=taken_at, runs=marked)
    return marked


@transaction.atomic
def clear(run: Run, *, actor: str = "", note: str = "") -> int:
    """For a run that is known to be past all that was lost. Returns how many runs, descendants included."""
    marked = [one for one in ledger.attached(chains.lock_current(run)) if one.lost_from and not one.is_final]
    if not marked:
        raise Refused(f"Run {run.id} is not an open run that was restored from a backup.")
    for one in marked:
        lifecycle.refresh(lifecycle.lock(one.id), lost_from=None, lost_until=None)
        events.log(one.id, "run.caught_up", actor=actor, note=note)
    return len(marked)


@transaction.atomic
def trust_identities(*, actor: str = "", note: str = "") -> None:
    if not Restore.objects.all().delete()[0]:
        raise Refused("The ledger's once= identities are already trusted.")
    events.log(None, "identities.trusted", actor=actor, note=note)


class _WatchedCall(ToolCall):
    key_was_read = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("key", "__dict__"):
            object.__setattr__(self, "key_was_read", True)
        return super().__getattribute__(name)


def for_lookup(effect: Effect, call: ToolCall) -> ToolCall:
    """Where the action may have gone out under another key, a call that notes whether the look-up went by its own."""
    return _WatchedCall(call.key, call.arguments, call.sent_at) if effect.note == NOTE_FOR_ONCE else call


def doubts_step(step: LiveStep) -> bool:
    """For a step that is about to write. It needs no database, so any thread may ask."""
    until = step.session.run.lost_until
    return until is not None and not _was_doubted(step, until)


def _was_doubted(step: LiveStep, until: datetime) -> bool:
    return step.saved is not None and _token(until) in step.saved.marks


def _token(until: datetime) -> str:
    return f"doubted {until.timestamp()}"


def raise_doubt(action: Action) -> bool:
    """Just before an authorised write. True if its effect is now unknown, which happens once per call and restore."""
    step, tool, run = action.step, action.tool, action.step.session.run
    # An atomic write was rolled back with the rest of the database, and a repeatable one does no harm.
    if tool.atomic or tool.repeatable or action.in_doubt:
        return False
    since, until, note = run.lost_from, run.lost_until, NOTE
    if tool.once:
        first, last = step.journal.read(lambda: Restore.objects.aggregate(Min("lost_from"), Max("lost_until"))).values()
        if first:
            since, until, note = min(first, since or first), max(last, until or last), NOTE_FOR_ONCE
    if since is None or until is None:
        return False
    if _was_doubted(step, until):
        return False

    def write() -> None:
        step.open()
        effect = Effect.objects.filter(id=action.key).first() or action.add_effect(Effect.Status.PROPOSED)
        ledger.change(
            effect,
            Effect.Status.UNKNOWN,
            why=note,
            note=note,
            # A receiver would not know this call's key.
            refused=note == NOTE_FOR_ONCE,
            arguments=blobs.pack(run.id, action.encoded_arguments()),
            attempt=effect.attempt + 1,
            # As early as it can have been sent, and landing as late as it can.
            first_sent_at=min(effect.first_sent_at or since, since),
            sent_at=since,
            quiet_at=until + action.timeout + tool.settle_time,
            lookups=0,
            fruitless_lookups=0,
            keys=[*(one | {"did": Did.UNKNOWN} for one in effect.keys), UNRECORDED],
        )
        step.mark(_token(until))

    step.journal.transaction(write)
    return True
