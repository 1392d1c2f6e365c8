"""Delivers signals to runs."""

from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Q

from waypost.runs import codec, limits
from waypost.runs.codec import nesting, schemas
from waypost.runs.control import artifacts
from waypost.runs.database import clock
from waypost.runs.errors import Refused
from waypost.runs.models import Reason, Run, Signal, Status
from waypost.runs.state import blobs, chains, events, lifecycle, waits
from waypost.runs.text import require_label
from waypost.runs.values import Artifact


def encoded(payload: Any) -> bytes:
    try:
        return codec.encode(payload, limits.INPUT_BYTES)
    except codec.Unstorable as error:
        raise Refused(f"The payload cannot be stored: {error}.") from None


def require_same(earlier: Signal, data: bytes) -> None:
    if blobs.readable(earlier.payload) != codec.readable(data):
        raise Refused(f"Signal {earlier.name} was already sent with the key {earlier.key!r} and another payload.")


def sent_before(run: Run, name: str, key: str) -> Signal | None:
    same = Signal.objects.filter(name=name, key=key)
    return same.filter(run=run).first() or (same.filter(chain_id=run.chain_id).first() if run.link else None)


@transaction.atomic
def send(
    run: Run,
    name: str,
    payload: Any = None,
    *,
    key: str | None = None,
    actor: str = "",
    address: UUID | None = None,
    starts_run: bool = False,
) -> bool:
    """Queues the signal. Returns False if one with this key was already sent."""
    require_label(name, "A signal's name")
    data = encoded(payload)
    run = chains.lock_current(run)
    if key is not None and (earlier := sent_before(run, name, require_label(key, "A signal's key"))):
        require_same(earlier, data)
        return False
    if run.is_final or run.stop:
        # Whoever was told this run's id knows nothing of its forks.
        going_on = Q(ended_at=None, stop="") | (Q(status=Status.HANDED_OVER) & ~Q(id=run.id))
        if fork := Run.objects.filter(going_on, first_id=run.known_id, observe=run.observe).first():
            return send(fork, name, payload, key=key, actor=actor, address=address)
        raise Refused(f"Run {run.id} {'has ended' if run.is_final else 'is stopping'}, so it takes no more signals.")
    listeners = list(waits.open_for(run.id).filter(reason=Reason.SIGNAL, topic=name))
    # Signals that nobody reads must not shut out the one that the run is waiting for, or that starts it.
    if not (listeners or starts_run) and run.signals.filter(consumed_by="").count() >= limits.SIGNAL_BACKLOG:
        raise Refused(f"Run {run.id} already has {limits.SIGNAL_BACKLOG:,} unread signals, which is the limit.")
    expected = [wait.data.get("schema", {}) for wait in listeners]
    problems = [schemas.problem(schema, codec.readable(data)) for schema in expected]
    if problems and all(problems):
        raise Refused(f"The payload is not what the run expects of signal {name}. {problems[0]}.")
    if named := artifacts.named_in(data, expected or None):
        # Only the project's own code can send an instance.
        artifacts.admit(run.id, nesting.instances(payload, Artifact))
        artifacts.admit_own(run, named)
    Signal.objects.create(
        run=run, name=name, key=key or "", payload=blobs.pack(run.id, data), sent_at=clock.expression(), address=address
    )
    events.log(run.id, "signal.sent", actor=actor, name=name)
    lifecycle.wake(run, listeners, "signalled")
    return True
