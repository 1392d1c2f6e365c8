"""Reads finished calls back from the journal, in a fixed number of queries."""

from collections import defaultdict
from functools import partial, reduce
from operator import or_
from typing import Any
from uuid import UUID

from django.db.models import Q

from waypost.approvals.models import Request
from waypost.runs import codec
from waypost.runs.engine import saved_steps
from waypost.runs.engine.scope import FALLBACK_SCOPE, with_callers
from waypost.runs.engine.session import Session
from waypost.runs.errors import TimedOut
from waypost.runs.models import Checkpoint, Reason, Step
from waypost.runs.models.step import COPIED_FROM
from waypost.runs.state import blobs
from waypost.runs.text import clean
from waypost.runs.values import Recorded
from waypost.tools.effects import ledger
from waypost.tools.effects.once import SENT_WITH
from waypost.tools.models import Effect

ACTED = (Effect.Status.DONE, Effect.Status.PENDING, Effect.Status.UNDONE, Effect.Status.SIMULATED)


def load(session: Session, keys: list[str]) -> dict[str, Recorded]:
    if not keys:
        return {}
    run, read = session.run, session.journal.read
    storable = [key for key in keys if key == clean(key)]
    query = Checkpoint.objects.filter(step__run=run, step__key__in=storable).select_related("step")
    checkpoints = read(lambda: list(query.all()))
    _require_none_missing(session, set(storable) - {one.step.key for one in checkpoints})
    may_act = [one for one in checkpoints if one.step.kind == "tool" or one.via == "fallback"]
    edits: dict[str, Any] = {}
    effects: dict[str, list[Effect]] = {}
    # Those of a call that a fork has copied are with the run that made it.
    for maker in {_maker(session, one) for one in may_act}:
        more = read(partial(_edits_and_effects, maker, [one for one in may_act if _maker(session, one) == maker]))
        edits, effects = edits | more[0], effects | more[1]
    found = {}
    for checkpoint in checkpoints:
        step, output = checkpoint.step, _checked_output(session, checkpoint)
        error = None if step.status == Step.Status.VERIFIED else codec.decode(output)
        found[step.key] = Recorded(
            key=step.key,
            kind=step.kind,
            name=step.name,
            arguments=read(lambda stored=step.inputs: blobs.readable(stored)),  # type: ignore[misc]
            edited=edits.get(step.key, checkpoint.context.get(SENT_WITH)),
            error=error,
            acted=checkpoint.via == "reused" or any(_acted(one, error) for one in effects.get(step.key, ())),
            _output=output,
        )
    return found


def _maker(session: Session, checkpoint: Checkpoint) -> UUID:
    return UUID(checkpoint.context[COPIED_FROM]) if COPIED_FROM in checkpoint.context else session.run.id


def _require_none_missing(session: Session, keys: set[str]) -> None:
    finished = session.run.events.filter(kind="step.finished", key__in=keys).values_list("key", flat=True)
    if keys and (key := session.journal.read(finished.first)):
        _damaged(session, f"the checkpoint of {key} is missing")


def _damaged(session: Session, how: str) -> None:
    advice = "An operator can restore that row from a backup and resume, or cancel the run."
    session.halt(Reason.CHECKPOINT_CORRUPT, f"Its journal is damaged: {how}. {advice}")


def _checked_output(session: Session, checkpoint: Checkpoint) -> bytes:
    """Resuming checks only what replay needs, which leaves out a loop's earlier turns."""
    step, stored = checkpoint.step, bytes(checkpoint.output)
    if bytes(checkpoint.digest) != saved_steps.seal(session.run.id, step.key, step.status, step.fingerprint, stored):
        _damaged(session, f"the checkpoint of {step.key} does not match its digest")
    return session.unpack(stored) if blobs.pointee(stored) else stored


def _edits_and_effects(run_id: UUID, checkpoints: list[Checkpoint]) -> tuple[dict[str, Any], dict[str, list[Effect]]]:
    """By a call's key: its own, and those of its fallbacks."""
    keys = {one.step.key for one in checkpoints}
    fell_back = [Q(step_key__startswith=one.step.key + FALLBACK_SCOPE) for one in checkpoints if one.via == "fallback"]
    ids = [ledger.key_for(run_id, key) for key in keys]
    edits: dict[str, Any] = {}
    effects = defaultdict(list)
    approved = Request.objects.filter(
        reduce(or_, fell_back, Q(step_key__in=keys)), run=run_id, status=Request.Status.APPROVED
    )
    for request in approved.exclude(replaces=None).order_by("created_at"):
        edits |= dict.fromkeys(with_callers(request.step_key), request.shown_arguments)
    for effect in Effect.objects.filter(reduce(or_, fell_back, Q(id__in=ids)), run=run_id).defer("arguments", "result"):
        for key in with_callers(effect.step_key):
            effects[key].append(effect)
    return edits, effects


def _acted(effect: Effect, error: object) -> bool:
    """One that timed out counts for good, or a later word that it came to nothing would change the replay."""
    return effect.status in ACTED or (isinstance(error, TimedOut) and effect.attempt > 0)
