"""Reads finished calls back from the journal, in a fixed number of queries."""

from collections import defaultdict
from functools import partial
from typing import Any
from uuid import UUID

from waypost.approvals.models import Request
from waypost.runs import codec
from waypost.runs.database import prepared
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

CHECKPOINTS = f"""SELECT {prepared.columns(Step)}, {prepared.columns(Checkpoint)}
FROM waypost_step JOIN waypost_checkpoint ON step_id = id WHERE {saved_steps.BY_KEYS}"""
OF_FALLBACKS = f"step_key ^@ {prepared.any_of('%(prefixes)s', 'text')}"
EDITED = f"""run_id = %(run)s AND status = 'approved' AND replaces_id IS NOT NULL
AND (step_key = {prepared.any_of("%(keys)s", "text")} OR {OF_FALLBACKS}) ORDER BY created_at"""


def load(session: Session, keys: list[str]) -> dict[str, Recorded]:
    if not keys:
        return {}
    run, read = session.run, session.journal.read
    storable = [key for key in keys if key == clean(key)]
    checkpoints = read(lambda: _checkpoints(run.id, storable))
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


def _checkpoints(run_id: UUID, keys: list[str]) -> list[Checkpoint]:
    found, width = [], len(Step._meta.concrete_fields)
    for row in prepared.rows(CHECKPOINTS, {"run": run_id, "keys": keys}):
        found.append(checkpoint := prepared.instance(Checkpoint, row[width:]))
        checkpoint.step = prepared.instance(Step, row[:width])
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
    keys = [one.step.key for one in checkpoints]
    prefixes = [one.step.key + FALLBACK_SCOPE for one in checkpoints if one.via == "fallback"]
    values = {"run": run_id, "keys": keys, "prefixes": prefixes, "ids": [ledger.key_for(run_id, key) for key in keys]}
    edits: dict[str, Any] = {}
    effects = defaultdict(list)
    for request in prepared.select(Request, EDITED, values):
        edits |= dict.fromkeys(with_callers(request.step_key), request.shown_arguments)
    # An effect's id is derived from its run's. Only those of fallbacks must be searched for.
    theirs = f"id = {prepared.any_of('%(ids)s', 'uuid')}" + f" OR run_id = %(run)s AND {OF_FALLBACKS}" * bool(prefixes)
    for effect in prepared.select(Effect, theirs, values, defer=("arguments", "result")):
        for key in with_callers(effect.step_key):
            effects[key].append(effect)
    return edits, effects


def _acted(effect: Effect, error: object) -> bool:
    """One that timed out counts for good, or a later word that it came to nothing would change the replay."""
    return effect.status in ACTED or (isinstance(error, TimedOut) and effect.attempt > 0)
