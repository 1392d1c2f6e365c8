"""One page of a run's steps as rows on a shared scale, with attempts under their step and crashes between."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from django.db.models import F, Q, QuerySet, Window
from django.db.models.functions import RowNumber

from waypost.console.ops import crashes, narration
from waypost.console.ops.scale import Box, Scale, Span, length, without
from waypost.console.ops.words import reason_title
from waypost.console.tags import duration
from waypost.runs.models import Event, Run, Status, Step, Wait
from waypost.runs.models.step import CANCELLED, TIMEOUT
from waypost.runs.state import under_way
from waypost.runs.state.failures import last_error_of

# The step's own page has the rest.
ATTEMPTS_SHOWN, WAITS_SHOWN, MARKS_SHOWN, STATUS_CHANGES_READ = 5, 12, 50, 2000

TIMERS = ("sleep", TIMEOUT)
FAILURES = ["attempt.failed", "attempt.timed_out"]
MARKS = Q(kind__in=["run.paused", "run.resumed", "run.moved", "run.stopping"]) | Q(
    kind="resume.continued", data__cause=Run.Cause.CRASH
)


@dataclass
class Attempt:
    number: int
    error: str
    box: Box
    took: str


@dataclass
class Row:
    """A step, or with no step something that happened to the whole run."""

    at: datetime
    state: str
    boxes: list[Box]
    text: str = ""
    took: str = ""
    step: Step | None = None
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def earlier_attempts(self) -> int:
        return self.step.failures - len(self.attempts) if self.step else 0


@dataclass
class Timeline:
    rows: list[Row]
    folds: list[Box]
    marks: list[Box]
    start: datetime
    end: datetime
    worked: str


def draw(run: Run, steps: Sequence[Step], now: datetime, *, first: bool = True, last: bool = True) -> Timeline:
    """`first` and `last` say whether the page reaches the run's start and its present."""
    present = run.ended_at or now
    unrecorded = _unrecorded(run) if last else []
    start = min([step.started_at for step in (*steps, *unrecorded)] + ([run.created_at] if first or not steps else []))
    end = max([step.ended_at or present for step in steps] + ([present] if last else []) + [start])
    idle = _idle(run, (start, end))
    scale = Scale((start, end), idle)
    keys = [step.key for step in steps]
    waits = _newest(run.waits.filter(key__in=keys).defer("data", "detail"), WAITS_SHOWN)
    failures = _newest(run.events.filter(kind__in=FAILURES, key__in=keys), ATTEMPTS_SHOWN)
    rows = [_step_row(step, waits[step.key], failures[step.key], idle, scale, present) for step in steps]
    rows += [_step_row(step, [], [], idle, scale, present) for step in unrecorded]
    for row in rows if run.is_final else ():
        if row.state == Step.Status.IN_PROGRESS:
            row.state, row.text = Step.Status.SKIPPED, "Unfinished"
    events = run.events.filter(MARKS, at__range=(start, end)).order_by("-id")[:MARKS_SHOWN]
    marks = [
        _mark_row(event, "resume" if "resume" in event.kind else "note", narration.tell(event), scale)
        for event in reversed(events)
    ]
    for crash in crashes.of(run, Q(at__range=(start, end))):
        marks.append(_mark_row(crash.event, "crash", crash.sentence, scale))
        # The step began before its crash, though only its last start is recorded.
        for row in rows:
            if crash.is_certain and row.step and row.step.key in crash.keys:
                row.at = min(row.at, crash.event.at)
    lines = [mark.boxes[0] for mark in marks]
    return Timeline(
        sorted(rows + marks, key=lambda row: row.at), scale.folds, lines, start, end, duration(scale.worked)
    )


def _unrecorded(run: Run) -> list[Step]:
    """The steps under way that have no row yet."""
    calls = under_way.of(run)
    recorded = set(run.steps.filter(key__in=[call.key for call in calls]).values_list("key", flat=True))
    fields = {"run_id": run.id, "status": Step.Status.IN_PROGRESS, "failures": 0, "last_error": ""}
    return [
        Step(key=one.key, name=one.name, started_at=one.since, **fields) for one in calls if one.key not in recorded
    ]


def _idle(run: Run, whole: Span) -> list[Span]:
    changes = run.events.filter(kind="run.status", at__range=whole).order_by("id").values_list("at", "data__status")
    idle, since = [], None
    for at, status in changes[:STATUS_CHANGES_READ]:
        if status != Status.RUNNING:
            since = since or at
        elif since:
            idle.append((since, at))
            since = None
    return [*idle, (since, whole[1])] if since else idle


def _newest(rows: QuerySet[Any], most: int) -> dict[str, list[Any]]:
    """That many for each key, oldest first."""
    found = defaultdict(list)
    placed = rows.annotate(place=Window(RowNumber(), partition_by=F("key"), order_by="-id"))
    for row in placed.filter(place__lte=most).order_by("id"):
        found[row.key].append(row)
    return found


def _step_row(
    step: Step, waits: list[Wait], failures: list[Event], idle: list[Span], scale: Scale, present: datetime
) -> Row:
    whole = (step.started_at, max(step.ended_at or present, step.started_at))
    waited = [(wait.opened_at, wait.closed_at or present) for wait in waits]
    open_wait = next((wait for wait in waits if wait.closed_at is None), None)
    state = ("blocked" if open_wait.blocks else "waiting") if open_wait else step.status
    boxes = [
        scale.box(
            span, "blocked" if wait.blocks else "waiting", f"{reason_title(wait.reason)}: {duration(length([span]))}"
        )
        for wait, span in zip(waits, waited, strict=True)
    ]
    worked = without(whole, waited + idle) or ([] if waits else [whole])
    if step.kind in TIMERS and not any(wait.blocks for wait in waits):
        # Only the timer that wakes the run has a wait.
        boxes, worked = [scale.box(whole, "waiting", f"{reason_title('timer')}: {duration(length([whole]))}")], []
        state = "waiting" if step.ended_at is None else state
    boxes += [scale.box(span, step.status, f"Worked {duration(length([span]))}") for span in worked[-WAITS_SHOWN:]]
    text = _waiting(open_wait) if open_wait else "" if state == "waiting" else _outcome(step)
    attempts = [_attempt(event, scale) for event in failures]
    boxes += [attempt.box for attempt in attempts]
    return Row(step.started_at, state, boxes, text, duration(length([whole])), step, attempts)


def _waiting(wait: Wait) -> str:
    title = reason_title(wait.reason)
    return title if wait.blocks else f"Waiting {title.lower()}"


def _outcome(step: Step) -> str:
    checkpoint = getattr(step, "checkpoint", None)
    if step.kind == "loop":
        return "A turn changed something outside the loop's state"
    is_cancelled = checkpoint is not None and checkpoint.via == CANCELLED
    if step.kind == TIMEOUT and checkpoint:
        return "Not reached" if is_cancelled else "Ran out"
    if not step.last_error and (error := last_error_of(step)):
        return error
    if step.status != Step.Status.VERIFIED and not is_cancelled:
        return step.get_status_display().capitalize()
    return narration.VIA.get(checkpoint.via, "") if checkpoint else ""


def _attempt(event: Event, scale: Scale) -> Attempt:
    took = timedelta(seconds=event.data.get("seconds", 0))
    return Attempt(
        event.data["attempt"], event.data["error"], scale.box((event.at - took, event.at), "failed"), duration(took)
    )


def _mark_row(event: Event, state: str, text: str, scale: Scale) -> Row:
    return Row(event.at, state, [scale.box((event.at, event.at), state)], text)
