"""A fork's calls beside its original's."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple
from uuid import UUID

from waypost.forks import cuts
from waypost.runs.control import lookup
from waypost.runs.database import sql
from waypost.runs.engine.scope import FALLBACK_SCOPE
from waypost.runs.models import Run
from waypost.runs.models.step import COPIED_FROM

CALLS = f"""
SELECT coalesce(run.first_id, run.id), step.key, step.id, run.id, kind, name, step.status, fingerprint, md5(output),
       coalesce(via, ''), coalesce(context ? '{COPIED_FROM}', false), coalesce(step.ended_at, started_at)
FROM waypost_run AS run JOIN waypost_step AS step ON run_id = run.id LEFT JOIN waypost_checkpoint ON step_id = step.id
WHERE run.id = ANY(%s) AND step.key !~ '{cuts.UNDO_KEY}' AND kind NOT IN ('turn', 'loop')
ORDER BY coalesce(step.ended_at, started_at), step.id"""


class Call(NamedTuple):
    known_id: UUID
    key: str
    id: int
    run_id: UUID
    kind: str
    name: str
    status: str
    fingerprint: str
    output: str | None
    via: str
    is_copy: bool
    at: datetime


class Change(StrEnum):
    SAME = "same"
    ARGUMENTS = "other arguments"
    OUTCOME = "other outcome"
    NEW = "new"
    NOT_MADE = "not made"


@dataclass(frozen=True)
class Pair:
    old: Call | None
    new: Call | None

    @property
    def call(self) -> Call:
        found = self.new or self.old
        assert found is not None
        return found

    @property
    def change(self) -> Change:
        old, new = self.old, self.new
        if old is None or new is None:
            return Change.NEW if old is None else Change.NOT_MADE
        if old.fingerprint != new.fingerprint:
            return Change.ARGUMENTS
        is_same = new.output is None or new.kind == "now" or (old.status, old.output) == (new.status, new.output)
        return Change.SAME if is_same else Change.OUTCOME


def calls(run_id: UUID) -> list[Call]:
    return [Call(*row) for row in sql.rows(CALLS, [lookup.with_descendants(run_id)])]


def pairs(fork: Run) -> list[Pair]:
    """In the fork's order. A call that it has not made stands after the last one before it that it has."""
    assert fork.forked_from is not None
    old = {call[:2]: call for call in calls(fork.forked_from)}
    new = {call[:2]: call for call in calls(fork.id)}
    # A tool's result that was reused stands for what its fallback did.
    whole = {place for place, call in new.items() if call.kind == "tool" and (call.via == "reused" or call.is_copy)}
    after: dict[object, list[Pair]] = {}
    previous = None
    for place, call in old.items():
        if place in new:
            previous = place
        elif (call.known_id, call.key.partition(FALLBACK_SCOPE)[0]) not in whole:
            after.setdefault(previous, []).append(Pair(call, None))
    found = after.get(None, [])
    for place, call in new.items():
        found += [Pair(old.get(place), call), *after.get(place, ())]
    return found


def from_first_difference(found: list[Pair]) -> list[Pair]:
    return found[next((number for number, pair in enumerate(found) if pair.change != Change.SAME), len(found)) :]


def first_other_act(found: list[Pair], acts: set[str]) -> Pair | None:
    """The first call, of those with these names, that one run makes more often than the other. Order does not count."""
    acting = [pair for pair in found if pair.call.name in acts]
    old = Counter((pair.old.name, pair.old.fingerprint) for pair in acting if pair.old)
    new = Counter((pair.new.name, pair.new.fingerprint) for pair in acting if pair.new)
    for pair in acting:
        sides = [(call.name, call.fingerprint) for call in (pair.old, pair.new) if call]
        if pair.change not in (Change.SAME, Change.OUTCOME) and any(old[side] != new[side] for side in sides):
            return pair
    return None
