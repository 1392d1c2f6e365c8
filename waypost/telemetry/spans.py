"""Makes spans of what the journal recorded. Every id is derived, so whichever worker sends a span sends the same one.

Arguments, results, prompts and the text of errors stay out: a tracing service has other readers than the console.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db.models import F, Model, QuerySet

from waypost.runs.masking import Mask
from waypost.runs.models import Charge, Event, Run, Status, Step, Wait
from waypost.runs.models.states import FINAL
from waypost.runs.state import secrets

MOST_UNFINISHED_STEPS = 1000
ATTEMPTS = ("attempt.failed", "attempt.timed_out")
LOSSES = ("run.crashed", "run.interrupted")
KINDS = ("run.status", "step.finished", "wait.closed", "resume.continued", *ATTEMPTS, *LOSSES)

Place = tuple[UUID, str]


@dataclass
class Span:
    run: Run
    id: int
    parent: int | None
    name: str
    start: datetime
    end: datetime
    attributes: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    calls_out: bool = False


def span_id(run_id: UUID, *path: object) -> int:
    text = "\n".join(map(str, path)).encode()
    return int.from_bytes(hashlib.sha256(run_id.bytes + text).digest()[:8]) or 1


def spans_of(events: list[Event]) -> list[Span]:
    """Each is made from the event that ends it. A run that was pruned meanwhile has none."""
    telling = [event for event in events if event.kind in KINDS and event.run_id]
    runs = Run.objects.defer("input", "result").in_bulk({event.run_id for event in telling})
    telling = [event for event in telling if event.run_id in runs]
    places = {(event.run_id, event.key) for event in telling if event.key and event.run_id}
    steps = {place: rows[0] for place, rows in _at(_steps(), "key", places).items()}
    waited = {(event.run_id, event.key) for event in telling if event.kind == "wait.closed" and event.run_id}
    waits = _at(Wait.objects.exclude(closed_at=None).defer("data").order_by("closed_at"), "key", waited)
    spans: list[Span] = []
    ended: list[tuple[Run, Step]] = []
    for event in telling:
        run = runs[event.run_id]
        step = steps.get((run.id, event.key))
        parent = span_id(run.id, "step", step.key) if step else span_id(run.id)
        if event.kind == "run.status":
            spans += _stretch(run, event)
            if event.data["status"] in FINAL:
                spans.append(_run(run, event))
                unfinished = _steps().filter(run=run, status=Step.Status.IN_PROGRESS)[:MOST_UNFINISHED_STEPS]
                ended += [(run, one) for one in unfinished]
        elif event.kind == "step.finished":
            ended += [(run, step)] if step else []
        elif event.kind == "wait.closed":
            spans += _wait(run, parent, event, waits[run.id, event.key])
        elif event.kind == "resume.continued":
            spans.append(_resume(run, event))
        else:
            spans.append(_setback(run, parent, event))
    calls = _at(Charge.objects.filter(kind=Charge.Kind.MODEL), "step_key", {(run.id, one.key) for run, one in ended})
    for run, step in ended:
        spans.append(whole := _step(run, step))
        spans += [_model_call(whole, charge) for charge in calls[run.id, step.key]]
    masks = secrets.masks(runs)
    return [_masked(span, masks[span.run.id]) for span in spans]


def _masked(span: Span, mask: Mask) -> Span:
    """A branch's key is part of its steps' keys, and a child's key of a name."""
    attributes = {name: mask.data(value) for name, value in span.attributes.items()}
    return replace(span, name=mask.text(span.name), attributes=attributes, error=mask.text(span.error))


def _steps() -> QuerySet[Any]:
    return Step.objects.defer("inputs").annotate(via=F("checkpoint__via"))


def _at(rows: QuerySet[Any], key: str, places: set[Place]) -> dict[Place, list[Any]]:
    found: dict[Place, list[Model]] = defaultdict(list)
    for row in rows.filter(run_id__in={run for run, _ in places}, **{f"{key}__in": {key for _, key in places}}):
        found[row.run_id, getattr(row, key)].append(row)
    return found


def _run(run: Run, ending: Event) -> Span:
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": run.agent,
        "waypost.run.version": run.version,
        "waypost.run.status": run.status,
        "waypost.run.observe": run.observe,
    } | ({"waypost.run.tenant": run.tenant} if run.tenant else {})
    parent = span_id(run.parent_id) if run.parent_id else None
    name = f"invoke_agent {run.agent}"
    return Span(run, span_id(run.id), parent, name, run.created_at, ending.at, attributes, run.reason)


def _stretch(run: Run, change: Event) -> Iterator[Span]:
    """The time in the queue or on a worker that this change of status ends. Waits have spans of their own."""
    before = Event.objects.filter(run=run, id__lt=change.id, kind="run.status").order_by("-run", "-id").first()
    if before and (status := before.data["status"]) in (Status.QUEUED, Status.RUNNING):
        attributes = {"waypost.worker": before.data.get("owner"), "waypost.cause": before.data.get("cause")}
        yield Span(run, span_id(run.id, change.id), span_id(run.id), status, before.at, change.at, attributes)


def _step(run: Run, step: Any) -> Span:
    name = f"{step.kind} {step.name}" if step.kind != step.name else step.name
    attributes = {"waypost.step.key": step.key, "waypost.step.status": step.status, "waypost.step.via": step.via}
    if step.kind == "tool":
        name = f"execute_tool {step.name}"
        attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": step.name}
    error = "step_failed" if step.status == Step.Status.FAILED else ""
    end = step.ended_at or run.changed_at
    return Span(run, span_id(run.id, "step", step.key), span_id(run.id), name, step.started_at, end, attributes, error)


def _wait(run: Run, parent: int, closing: Event, closed: list[Wait]) -> Iterator[Span]:
    if wait := next((one for one in reversed(closed) if one.closed_at and one.closed_at <= closing.at), None):
        name = f"{'blocked' if wait.blocks else 'waiting'} {wait.reason}"
        attributes = {"waypost.wait.outcome": wait.outcome}
        yield Span(run, span_id(run.id, closing.id), parent, name, wait.opened_at, closing.at, attributes)


def _resume(run: Run, event: Event) -> Span:
    attributes = {"waypost.cause": event.data["cause"], "waypost.step.key": event.key or None}
    start = event.at - timedelta(seconds=event.data.get("seconds", 0))
    return Span(run, span_id(run.id, event.id), span_id(run.id), "resume", start, event.at, attributes)


def _setback(run: Run, parent: int, event: Event) -> Span:
    facts = event.data
    error = facts.get("loss") or facts.get("error", "").partition(":")[0]
    attributes = {"waypost.attempt": facts.get("attempt"), "waypost.worker": facts.get("owner")}
    start = event.at - timedelta(seconds=facts.get("seconds", 0))
    return Span(run, span_id(run.id, event.id), parent, event.kind, start, event.at, attributes, error or "_OTHER")


def _model_call(step: Span, charge: Charge) -> Span:
    provider, _, model = charge.model.partition(":")
    # The counts of a lost call are its reservation's, not the provider's.
    reported = charge.status == Charge.Status.SETTLED
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider.removesuffix("-chat").removesuffix("-responses"),
        "gen_ai.request.model": model,
        "gen_ai.usage.input_tokens": charge.input_tokens if reported else None,
        "gen_ai.usage.output_tokens": charge.output_tokens if reported else None,
        "waypost.attempt": charge.attempt,
        "waypost.cost": float(charge.cost if charge.ended_at else charge.cost_reserved),
        "waypost.cost.estimated": not reported,
    }
    error = "" if charge.outcome == Charge.Outcome.ANSWERED else charge.outcome or Charge.Outcome.LOST.value
    id, end = span_id(step.run.id, "charge", charge.id), charge.ended_at or step.end
    return Span(step.run, id, step.id, f"chat {model}", charge.at, end, attributes, error, calls_out=True)
