"""After a restore from a backup, an open run may already have done things that its journal no longer shows.

So each write that it comes to is first recorded as an attempt with an unknown outcome, and settled like any other.
"""

from datetime import datetime

from django.db import transaction
from django.db.models import Value
from django.db.models.functions import Least

from waypost.runs.database import clock
from waypost.runs.errors import Refused
from waypost.runs.models import Run, Worker
from waypost.runs.state import blobs, events, lifecycle
from waypost.tools.effects import ledger
from waypost.tools.effects.action import Action
from waypost.tools.effects.keys import UNRECORDED, Did
from waypost.tools.models import Effect

NOTE = "The database was restored from a backup, and the call may have been made after that was taken."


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
    events.log(None, "database.restored", actor=actor, taken_at=taken_at, runs=marked)
    return marked


@transaction.atomic
def clear(run: Run, *, actor: str = "", note: str = "") -> int:
    """For a run that is known to be past all that was lost. Returns how many runs, descendants included."""
    marked = [one for one in ledger.attached(run) if one.lost_from and not one.is_final]
    if not marked:
        raise Refused(f"Run {run.id} is not an open run that was restored from a backup.")
    for one in marked:
        lifecycle.refresh(lifecycle.lock(one.id), lost_from=None, lost_until=None)
        events.log(one.id, "run.caught_up", actor=actor, note=note)
    return len(marked)


def raise_doubt(action: Action) -> bool:
    """Just before an authorised write. True if its effect is now unknown, which happens once per call and restore."""
    step, tool, run = action.step, action.tool, action.step.session.run
    since, until = run.lost_from, run.lost_until
    # An atomic write was rolled back with the rest of the database, and a repeatable one does no harm.
    if since is None or until is None or tool.atomic or tool.repeatable or action.in_doubt:
        return False
    token = f"doubted {until.timestamp()}"
    if step.saved and token in step.saved.marks:
        return False

    def write() -> None:
        step.open()
        effect = Effect.objects.filter(id=action.key).first() or action.add_effect(Effect.Status.PROPOSED)
        ledger.change(
            effect,
            Effect.Status.UNKNOWN,
            why=NOTE,
            note=NOTE,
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
        step.mark(token)

    step.journal.transaction(write)
    return True
