"""A run's model requests as turns, and which step carried out each call that a model asked for.

Whoever calls a tool does not say why, so a step is paired with a call by its name and its arguments' fingerprint.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet
from django.urls import reverse

from waypost.approvals.models import Request
from waypost.display.keys import LIBRARYS_SCOPE
from waypost.runs.engine.scope import FALLBACK_SCOPE
from waypost.runs.models import Charge, Step
from waypost.tools.llm import transcripts
from waypost.tools.models import Transcript

PER_PAGE = 25
# How many turns may lie between one and what it led to, as where branches run side by side.
REACH = 100
MOST_STEPS = 5000


@dataclass
class Asked:
    request: Request
    answer: Any


@dataclass
class Call:
    name: str
    arguments: Any
    fingerprint: str
    step: Step | None = None
    requests: list[Asked] = field(default_factory=list)

    @property
    def was_changed(self) -> bool:
        return self.step is not None and self.step.fingerprint != self.fingerprint

    @property
    def was_turned_down(self) -> bool:
        has_failed = self.step is not None and self.step.status == Step.Status.FAILED and not self.step.failures
        refusals = (Request.Status.REJECTED, Request.Status.EXPIRED)
        return has_failed and any(one.request.status in refusals for one in self.requests)


@dataclass
class Turn:
    step: Step
    transcript: Transcript
    text: str
    calls: list[Call]
    # What the agent's own code asked of people after it.
    requests: list[Asked] = field(default_factory=list)

    @property
    def was_used(self) -> bool:
        return self.transcript.charge.outcome == Charge.Outcome.ANSWERED


@dataclass
class Origin:
    turn: Turn
    # With none, the agent's own code made the call, and this is only the model's last turn before it.
    call: Call | None

    @property
    def address(self) -> str:
        return address(self.turn.transcript)


def load(run_id: UUID, rows: Sequence[Transcript]) -> list[Turn]:
    steps = {step.key: step for step in _steps(run_id).filter(key__in={row.step_key for row in rows})}
    replies = transcripts.bodies(run_id, (row.reply for row in rows))
    turns = []
    for row in rows:
        reply = replies.get(row.reply, transcripts.GONE if row.reply else {})
        calls = [Call(one["name"], one["arguments"], one["fingerprint"]) for one in reply.get("calls", ())]
        turns += [Turn(steps[row.step_key], row, reply.get("text", ""), calls)] if row.step_key in steps else []
    return turns


def pair(run_id: UUID, turns: Sequence[Turn], within: Q) -> None:
    """Gives each call its step, among those `within`."""
    open_calls = [(turn, call) for turn in turns if turn.was_used for call in turn.calls]
    if not open_calls:
        return
    later = _steps(run_id).filter(
        within, id__gt=min(turn.step.id for turn in turns), kind__in=["tool", "step", "spawn"]
    )
    alike, unpaired = defaultdict(list), []
    for turn, call in open_calls:
        alike[call.fingerprint].append((turn, call))
    for step in later.order_by("id")[:MOST_STEPS]:
        found = [(turn, call) for turn, call in alike[step.fingerprint] if _may_answer(step, turn, call)]
        if found:
            max(found, key=lambda one: (in_line(one[0].step.key, step.key), one[0].step.id))[1].step = step
        else:
            unpaired.append(step)
    # The agent's code may have converted the arguments or added to them, and a framework may have renamed the tool.
    for step in unpaired if any(call.step is None for _, call in open_calls) else ():
        if before := last_before(turns, step):
            named = [call for call in before.calls if _may_answer(step, before, call)]
            for call in (named or [call for call in before.calls if _is_renamed(step, before, call)])[:1]:
                call.step = step


def last_before(turns: Sequence[Turn], step: Step) -> Turn | None:
    earlier = (turn for turn in reversed(turns) if turn.was_used and turn.step.id < step.id)
    return next((turn for turn in earlier if in_line(turn.step.key, step.key)), None)


def call_key(request: Request) -> str:
    """A fallback acts for the call that it stands in for."""
    return request.step_key.partition(FALLBACK_SCOPE)[0]


def origin_of(request: Request) -> Origin | None:
    """The turn in which a model asked for this."""
    run_id, rows = request.run_id, transcripts.of(request.run_id)
    if not rows.exists() or not (step := _steps(run_id).filter(key=call_key(request)).first()):
        return None
    earlier = rows.filter(charge__at__lte=request.created_at).select_related("charge").reverse()[:REACH]
    turns = load(run_id, list(earlier)[::-1])
    pair(run_id, turns, Q(id__lte=step.id))
    asking = ((turn, call) for turn in turns for call in turn.calls if call.step == step)
    turn, call = next(asking, (last_before(turns, step), None))
    return Origin(turn, call) if turn else None


def address(row: Transcript) -> str:
    page = transcripts.of(row.run_id).filter(charge_id__lt=row.charge_id).count() // PER_PAGE + 1
    return f"{reverse('waypost:run', args=[row.run_id])}?tab=conversation&page={page}&turn={row.id}#turn-{row.id}"


def _steps(run_id: UUID) -> QuerySet[Step]:
    return (
        Step.objects.filter(run=run_id)
        .select_related("checkpoint")
        .defer("inputs", "versions", "checkpoint__output", "checkpoint__context")
    )


def _may_answer(step: Step, turn: Turn, call: Call) -> bool:
    name = step.name.split(":")[1] if step.kind == "spawn" else step.name
    return call.step is None and turn.step.id < step.id and transcripts.may_name(call.name, name)


def _is_renamed(step: Step, turn: Turn, call: Call) -> bool:
    """A framework makes the very calls that its model asks for, whereas an agent's own code might make another."""
    is_frameworks = turn.step.name.endswith(".request")
    return is_frameworks and call.step is None and bool(call.arguments) and call.fingerprint == step.fingerprint


def in_line(key: str, other: str) -> bool:
    """Whether one call was made in the other's branch or turn, or in one around it."""
    own = (LIBRARYS_SCOPE.sub("", each) for each in (key, other))
    one, two = (each[: each.rfind("]/") + 1] for each in own)
    return one.startswith(two) or two.startswith(one)
