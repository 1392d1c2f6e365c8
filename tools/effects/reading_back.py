"""Reads finished calls back from the journal, in a fixed number of queries."""

import json
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from waypost.approvals.models import Request
from waypost.runs import codec
from waypost.runs.database import prepared
from waypost.runs.engine import saved_steps
from waypost.runs.engine.scope import FALLBACK_SCOPE, with_callers
from waypost.runs.engine.session import Session
from waypost.runs.errors import TimedOut
from waypost.runs.models import Reason, Step
from waypost.runs.models.step import COPIED_FROM
from waypost.runs.state import blobs
from waypost.runs.text import clean
from waypost.runs.values import Recorded
from waypost.tools.effects import ledger
from waypost.tools.effects.once import SENT_WITH
from waypost.tools.models import Effect

ACTED = (Effect.Status.DONE, Effect.Status.PENDING, Effect.Status.UNDONE, Effect.Status.SIMULATED)

# With OFFSET, each is one probe. The last columns spare most calls a look at their requests and effects.
CHECKPOINTS = """
SELECT step.*, effect.status, effect.attempt, EXISTS (
    SELECT FROM waypost_request
    WHERE run_id = %(run)s AND step_key = step.key AND status = 'approved' AND replaces_id IS NOT NULL
)
FROM unnest((SELECT %(keys)s::text[]), (SELECT %(ids)s::uuid[])) AS wanted (key, effect)
CROSS JOIN LATERAL (
    SELECT key, kind, name, status, fingerprint, inputs, output, digest, via, context::text
    FROM waypost_step JOIN waypost_checkpoint ON step_id = id WHERE run_id = %(run)s AND key = wanted.key OFFSET 0
) AS step
LEFT JOIN LATERAL (SELECT status, attempt FROM waypost_effect WHERE id = wanted.effect OFFSET 0) AS effect ON true"""
OF_FALLBACKS = f"step_key ^@ {prepared.any_of('%(prefixes)s', 'text')}"
EDITED = f"""run_id = %(run)s AND status = 'approved' AND replaces_id IS NOT NULL
AND (step_key = {prepared.any_of("%(keys)s", "text")} OR {OF_FALLBACKS}) ORDER BY created_at"""


class Row(NamedTuple):
    key: str
    kind: str
    name: str
    status: str
    fingerprint: str
    inputs: bytes
    output: bytes
    digest: bytes
    via: str
    context: str
    effect_status: str | None
    effect_attempt: int | None
    is_edited: bool


def load(session: Session, keys: list[str]) -> dict[str, Recorded]:
    if not keys:
        return {}
    run, read = session.run, session.journal.read
    storable = [key for key in keys if key == clean(key)]
    values = {"run": run.id, "keys": storable, "ids": [ledger.key_for(run.id, key) for key in storable]}
    rows = [Row(*row) for row in read(lambda: prepared.rows(CHECKPOINTS, values))]
    if missing := set(storable) - {row.key for row in rows}:
        _require_never_finished(session, missing)
    contexts = {row.key: json.loads(row.context) for row in rows}
    edits: dict[str, Any] = {}
    effects = {row.key: [(row.effect_status, row.effect_attempt or 0)] for row in rows if row.effect_status}
    # Those of a call that a fork has copied are with the run that made it.
    by_maker = defaultdict(list)
    for row in rows:
        maker = contexts[row.key].get(COPIED_FROM)
        if row.via == "fallback" or (row.kind == "tool" and (maker or row.is_edited)):
            by_maker[UUID(maker) if maker else run.id].append(row)
    for maker, theirs in by_maker.items():
        more = read(partial(_edits_and_effects, maker, theirs))
        edits, effects = edits | more[0], effects | more[1]
    found = {}
    for row in rows:
        output = _checked_output(session, row)
        error = None if row.status == Step.Status.VERIFIED else codec.decode(output)
        may_act = row.kind == "tool" or row.via == "fallback"
        arguments = partial(blobs.readable, row.inputs)
        found[row.key] = Recorded(
            key=row.key,
            kind=row.kind,
            name=row.name,
            arguments=read(arguments) if blobs.pointee(row.inputs) else arguments(),
            edited=edits.get(row.key, contexts[row.key].get(SENT_WITH)),
            error=error,
            acted=row.via == "reused" or (may_act and any(_acted(*one, error) for one in effects.get(row.key, ()))),
            _output=output,
        )
    return found


def _require_never_finished(session: Session, keys: set[str]) -> None:
    finished = session.run.events.filter(kind="step.finished", key__in=keys).values_list("key", flat=True)
    if key := session.journal.read(finished.first):
        _damaged(session, f"the checkpoint of {key} is missing")


def _damaged(session: Session, how: str) -> None:
    advice = "An operator can restore that row from a backup and resume, or cancel the run."
    session.halt(Reason.CHECKPOINT_CORRUPT, f"Its journal is damaged: {how}. {advice}")


def _checked_output(session: Session, row: Row) -> bytes:
    """Resuming checks only what replay needs, which leaves out a loop's earlier turns."""
    if row.digest != saved_steps.seal(session.run.id, row.key, row.status, row.fingerprint, row.output):
        _damaged(session, f"the checkpoint of {row.key} does not match its digest")
    return session.unpack(row.output) if blobs.pointee(row.output) else row.output


def _edits_and_effects(run_id: UUID, rows: list[Row]) -> tuple[dict[str, Any], dict[str, list[tuple[str, int]]]]:
    """By a call's key: its own, and those of its fallbacks."""
    keys = [row.key for row in rows]
    prefixes = [row.key + FALLBACK_SCOPE for row in rows if row.via == "fallback"]
    values = {"run": run_id, "keys": keys, "prefixes": prefixes, "ids": [ledger.key_for(run_id, key) for key in keys]}
    edits: dict[str, Any] = {}
    effects = defaultdict(list)
    for request in prepared.select(Request, EDITED, values):
        edits |= dict.fromkeys(with_callers(request.step_key), request.shown_arguments)
    # An effect's id is derived from its run's. Only those of fallbacks must be searched for.
    theirs = f"id = {prepared.any_of('%(ids)s', 'uuid')}" + f" OR run_id = %(run)s AND {OF_FALLBACKS}" * bool(prefixes)
    for effect in prepared.select(Effect, theirs, values, defer=("arguments", "result")):
        for key in with_callers(effect.step_key):
            effects[key].append((effect.status, effect.attempt))
    return edits, effects


def _acted(status: str, attempt: int, error: object) -> bool:
    """One that timed out counts for good, or a later word that it came to nothing would change the replay."""
    return status in ACTED or (isinstance(error, TimedOut) and attempt > 0)
