"""A fork's calls beside its original's."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple
from uuid import UUID

from waypost.forks import cuts
from waypost.runs import codec
from waypost.runs.control import lookup
from waypost.runs.database import sql
from waypost.runs.engine.scope import FALLBACK_SCOPE
from waypost.runs.models import Run, Step
from waypost.runs.models.step import COPIED_FROM, UNASKED
from waypost.runs.state import blobs
from waypost.runs.workspace import history, trees

CALLS = f"""
SELECT coalesce(run.first_id, run.id), step.key, step.id, run.id, kind, name, step.status, fingerprint, md5(output),
       coalesce(via, ''), coalesce(context ? '{COPIED_FROM}', false), coalesce(step.ended_at, started_at),
       '{UNASKED}' = ANY(marks), (SELECT mark FROM unnest(marks) AS mark WHERE mark ^@ '{history.GIVEN}')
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
    is_unasked: bool
    # The fingerprint of those that a tool was given.
    files: str = ""


class Change(StrEnum):
    SAME = "same"
    ARGUMENTS = "other arguments"
    OUTCOME = "other outcome"
    UNASKED = "no longer needs approval"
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
        if new.is_unasked:
            return Change.UNASKED
        return Change.SAME if self.ends_alike else Change.OUTCOME

    @property
    def has_other_files(self) -> bool:
        return self.old is not None and self.new is not None and self.old.files != self.new.files

    @property
    def ends_alike(self) -> bool:
        if (old := self.old) is None or (new := self.new) is None:
            return False
        return new.output is None or new.kind == "now" or (old.status, old.output) == (new.status, new.output)


def calls(run_id: UUID) -> list[Call]:
    found = [_with_files(Call(*row[:-1]), row[-1]) for row in sql.rows(CALLS, [lookup.with_descendants(run_id)])]
    asked = Step.objects.filter(id__in=[call.id for call in found if call.kind == "model"])
    stored = {id: rest for id, *rest in asked.values_list("id", "inputs", "checkpoint__output")}
    return [_without_ids(call, *stored[call.id]) if call.id in stored else call for call in found]


def _with_files(call: Call, mark: str | None) -> Call:
    """The files that a tool is given count among its arguments."""
    if mark is None:
        return call
    files = trees.fingerprint(mark.removeprefix(history.GIVEN))
    return call._replace(fingerprint=call.fingerprint + files, files=files)


def _without_ids(call: Call, inputs: Any, output: Any) -> Call:
    """A provider names each tool call anew, which would make every answer and every later history differ."""
    if "history" in (given := blobs.readable(inputs)):
        call = call._replace(fingerprint=codec.fingerprint([given["prompt"], given["history"]["messages"]]))
    return call._replace(output=codec.fingerprint(gist(blobs.readable(output))) if output else None)


def gist(answer: Any) -> Any:
    """What a model said and called, whether `generate` or a framework asked it."""
    match answer:
        case {"role": "assistant", "text": text, "calls": list(made), "opaque": _}:
            called = [(one["name"], one["arguments"]) for one in made]
        case {"kind": "response", "parts": list(parts)}:
            text = "".join(one["content"] for one in parts if one["part_kind"] == "text")
            called = [(one["tool_name"], one.get("args")) for one in parts if one["part_kind"] == "tool-call"]
        case _:
            return answer
    return {"text": text, "calls": [{"tool": name, "arguments": given} for name, given in called]} if called else text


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


def unsteady_steps(found: list[Pair]) -> list[str]:
    """The names of the steps that got their old arguments, and gave something else or failed to finish."""
    both = [(pair.old, pair.new) for pair in found if pair.old and pair.new and pair.call.kind == "step"]
    other = (new.name for old, new in both if old.fingerprint == new.fingerprint and old.output != new.output)
    return list(dict.fromkeys(other))


def first_other_act(found: list[Pair], acts: set[str]) -> Pair | None:
    """The first call with one of these names that one run makes more often, in any order, or that is now unasked."""
    acting = [pair for pair in found if pair.call.name in acts]
    old = Counter((pair.old.name, pair.old.fingerprint) for pair in acting if pair.old)
    new = Counter((pair.new.name, pair.new.fingerprint) for pair in acting if pair.new)
    for pair in acting:
        sides = [(call.name, call.fingerprint) for call in (pair.old, pair.new) if call]
        is_other = pair.change not in (Change.SAME, Change.OUTCOME) and any(old[side] != new[side] for side in sides)
        if is_other or (pair.new and pair.new.is_unasked):
            return pair
    return None
