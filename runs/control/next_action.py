"""Says what followed a step, from the journal, or what is to follow."""

from datetime import timedelta

from waypost.runs.models import Status, Step
from waypost.runs.models.step import TIMEOUT
from waypost.runs.state import under_way, waits

# A supervisor works a call's start out from two clocks.
LEEWAY = timedelta(seconds=0.2)
# Records that the engine makes for itself.
NOT_CALLS = ("turn", "loop", "skip", "first", TIMEOUT)


def next_action(step: Step) -> str:
    run = step.run
    if step.status == Step.Status.IN_PROGRESS and not run.is_final:
        wait = waits.open_for(run.id).filter(key=step.key).first()
        return wait.detail if wait else f"Finish {step.name}."
    if key := next_call(step):
        return f"Call {key}."
    if run.status == Status.HANDED_OVER:
        return f"Go on in run {run.successor_id}."
    if run.is_final:
        return f"End the run, which {'was ' * (run.status == Status.CANCELLED)}{run.status}."
    if step.status == Step.Status.VERIFIED:
        return f"Give the result of {step.name} to {run.agent}, and go on from there."
    return f"Raise the recorded error of {step.name} in {run.agent}."


def next_call(step: Step) -> str | None:
    """The first call to start after it in its own branch, task or turn, or else in the nearest one around that."""
    if step.ended_at is None:
        return None
    later = step.run.steps.filter(started_at__gte=step.ended_at).exclude(kind__in=NOT_CALLS).exclude(id=step.id)
    running = [call.key for call in under_way.of(step.run) if call.since >= step.ended_at - LEEWAY]
    scope = step.key
    while scope:
        scope = scope[: scope.rfind("]/", 0, -1) + 2] if "]/" in scope[:-1] else ""
        recorded = later.filter(key__startswith=scope).order_by("started_at", "id").values_list("key", flat=True)
        if key := recorded.first() or next((key for key in running if key.startswith(scope)), None):
            return key
    return None
