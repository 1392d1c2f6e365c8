"""What a run has recorded, as replay needs it."""

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime
from operator import itemgetter
from typing import Any
from uuid import UUID

from waypost.runs.database import prepared
from waypost.runs.models import Run, Step
from waypost.runs.models.step import ABANDONED, CANCELLED, LOOP_STARTED
from waypost.runs.state import blobs

# As plain text, since reading an enum's member is slow enough to show in a long replay.
IN_PROGRESS, VERIFIED = Step.Status.IN_PROGRESS.value, Step.Status.VERIFIED.value

LOAD = """
SELECT key, kind, name, status, fingerprint, versions::text, failures, failures_forgiven, nullif(marks, '{}'), due_at,
       CASE WHEN kind = 'source' THEN inputs END, output, digest, via, position, id
FROM waypost_step LEFT JOIN waypost_checkpoint ON step_id = id
WHERE run_id = %s AND NOT folded
"""
TIMES = """
SELECT key, date_part('epoch', started_at), date_part('epoch', ended_at) FROM waypost_step
WHERE run_id = %s AND NOT folded
"""
# One probe for each key. Given them as a list, a plan that was made while the run was short reads all its steps.
BY_KEYS = """id = ANY(ARRAY(
    SELECT (SELECT id FROM waypost_step WHERE run_id = %(run)s AND key = wanted)
    FROM unnest((SELECT %(keys)s::text[])) AS wanted
))"""


@dataclass(slots=True)
class SavedStep:
    key: str
    kind: str
    name: str
    status: str
    fingerprint: str
    # As JSON text, which is quicker to compare than to parse.
    versions: str = "{}"
    failures: int = 0
    failures_forgiven: int = 0
    # As loaded. Nearly every call has none, and a list for each would slow a long replay.
    stored_marks: list[str] | None = None
    due_at: datetime | None = None
    inputs: Any = None
    output: Any = None
    digest: Any = None
    via: str | None = None
    position: int | None = None
    id: int | None = None
    # In seconds since 1970, after `load_times`.
    started: float | None = None
    ended: float | None = None

    @property
    def marks(self) -> list[str]:
        if self.stored_marks is None:
            self.stored_marks = []
        return self.stored_marks

    @property
    def version(self) -> int:
        return json.loads(self.versions).get("version", 1) if '"version"' in self.versions else 1

    @property
    def loop_started(self) -> float | None:
        return json.loads(self.versions).get(LOOP_STARTED) if self.kind == "turn" else None

    @property
    def is_plain_step(self) -> bool:
        return self.status == VERIFIED and self.kind == "step" and self.versions == "{}"

    @property
    def was_cancelled(self) -> bool:
        return self.via == CANCELLED or ABANDONED in (self.stored_marks or ())

    @property
    def finished(self) -> bool:
        return self.status != IN_PROGRESS


def seal(run_id: UUID | str, key: str, status: str, fingerprint: str, stored_output: bytes) -> bytes:
    """Binds a checkpoint's content to its run and step, so that neither an edit nor a swap goes unnoticed."""
    return hashlib.sha256(f"{run_id}\0{key}\0{status}\0{fingerprint}\0".encode() + stored_output).digest()


def load(run: Run) -> tuple[dict[str, SavedStep], list[str]]:
    """The steps by key, and a sentence for each damaged one. Two queries at most."""
    # They come nearly in order, which Python's sort exploits and PostgreSQL's does not.
    rows = sorted(prepared.rows(LOAD, [run.id]), key=itemgetter(-1))
    steps, run_id = {row[0]: SavedStep(*row) for row in rows}, str(run.id)
    damage, large, finished = [], [], 0
    for saved in steps.values():
        if saved.output is None:
            if saved.finished:
                damage.append(f"the checkpoint of {saved.key} is missing")
            continue
        finished += 1
        if saved.digest != seal(run_id, saved.key, saved.status, saved.fingerprint, saved.output):
            damage.append(f"the checkpoint of {saved.key} does not match its digest")
        elif saved.output[:1] == blobs.POINTER:
            large.append(saved)
    if finished != run.live_checkpoints and not damage:
        damage.append(f"it has {finished} checkpoints where {run.live_checkpoints} were written")
    contents = blobs.read_all(blobs.pointee(saved.output) for saved in large) if large else {}
    for saved in large:
        saved.output = contents.get(blobs.pointee(saved.output))
        if saved.output is None:
            damage.append(f"the stored value of {saved.key} is missing or was changed")
    return steps, damage


def load_times(run: Run, steps: dict[str, SavedStep]) -> None:
    """Apart from `load`, since only an event loop's clock needs them."""
    for key, started, ended in prepared.rows(TIMES, [run.id]):
        if (saved := steps.get(key)) and saved.id:
            saved.started, saved.ended = started, ended
