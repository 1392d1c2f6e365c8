"""Reads finished calls back from the journal, in a fixed number of queries."""

from functools import reduce
from operator import or_
from typing import Any

from django.db.models import Q

from approvals.models import Request
from runs import blobs, codec
from runs.engine import records
from runs.engine.scope import FALLBACK_SCOPE
from runs.engine.session import Session
from runs.models import Checkpoint, Reason, Step
from runs.text import clean
from tools import ledger
from tools.models import Effect
from waypost._building import Recorded

ACTED = (Effect.Status.DONE, Effect.Status.PENDING, Effect.Status.UNDONE, Effect.Status.SIMULATED)


def load(session: Session, keys: list[str]) -> dict[str, Recorded]:
    if not keys:
        return {}
    run, read = session.run, session.journal.read
    storable = [key for key in keys if key == clean(key)]
    query = Checkpoint.objects.filter(step__run=run, step__key__in=storable).select_related("step")
    checkpoints = read(lambda: list(query.all()))
    tool_keys = [one.step.key for one in checkpoints if one.step.kind == "tool"]
    edits, acted = read(lambda: (_edits(session, tool_keys), _acted(session, tool_keys))) if tool_keys else ({}, set())
    if fell_back := [one.step.key for one in checkpoints if one.via == "fallback"]:
        acted |= read(lambda: _acted_by_fallback(session, fell_back))
    found = {}
    for checkpoint in checkpoints:
        step, output = checkpoint.step, _checked_output(session, checkpoint)
        found[step.key] = Recorded(
            key=step.key,
            kind=step.kind,
            name=step.name,
            arguments=read(lambda stored=step.inputs: blobs.readable(stored)),  # type: ignore[misc]
            edited=edits.get(step.key),
            error=None if step.status == Step.Status.VERIFIED else codec.decode(output),
            acted=step.key in acted or checkpoint.via == "reused",
            _output=output,
        )
    return found


def _checked_output(session: Session, checkpoint: Checkpoint) -> bytes:
    """Resuming checks only what replay needs, which leaves out a loop's earlier turns."""
    step, stored = checkpoint.step, bytes(checkpoint.output)
    if bytes(checkpoint.digest) != records.seal(session.run.id, step.key, step.status, step.fingerprint, stored):
        session.halt(
            Reason.CHECKPOINT_CORRUPT,
            f"Its journal is damaged: the checkpoint of {step.key} does not match its digest. "
            "An operator can restore that row from a backup and resume, or cancel the run.",
        )
    return session.unpack(stored) if blobs.pointee(stored) else stored


def _edits(session: Session, keys: list[str]) -> dict[str, Any]:
    approved = session.run.requests.filter(step_key__in=keys, status=Request.Status.APPROVED)
    return {request.step_key: request.shown_arguments for request in approved.exclude(replaces=None)}


def _acted_by_fallback(session: Session, keys: list[str]) -> set[str]:
    inside = reduce(or_, (Q(step_key__startswith=key + FALLBACK_SCOPE) for key in keys))
    found = list(session.run.effects.filter(inside, status__in=ACTED).values_list("step_key", flat=True))
    return {key for key in keys if any(one.startswith(key + FALLBACK_SCOPE) for one in found)}


def _acted(session: Session, keys: list[str]) -> set[str]:
    ids = [ledger.key_for(session.run.id, key) for key in keys]
    return set(Effect.objects.filter(id__in=ids, status__in=ACTED).values_list("step_key", flat=True))
