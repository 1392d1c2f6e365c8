"""Rebuilds a run's state from its events alone, and compares that with the stored rows."""

from waypost.runs.errors import describe
from waypost.runs.models import Event, Run, Step
from waypost.runs.state import secrets, waits

State = dict[str, str]


def _apply(state: State, event: Event) -> None:
    match event.kind:
        case "run.status":
            state["status"] = f"{event.data['status']} {event.data['reason']}".strip()
            if "version" in event.data:
                state["version"] = str(event.data["version"])
        case "run.moved":
            state["version"] = str(event.data["version"])
        case "step.finished":
            state[f"step {event.key}"] = event.data["status"]
        case "wait.opened":
            state[f"wait {event.key}"] = event.data["reason"]
        case "wait.closed":
            state.pop(f"wait {event.key}", None)
        case "effect.status":
            state[f"effect {event.key}"] = event.data["status"]
        case "approval.requested" | "approval.closed":
            state[f"request {event.data['request']}"] = event.data["status"]


def _stored(run: Run) -> State:
    finished = run.steps.exclude(status=Step.Status.IN_PROGRESS).values_list("key", "status")
    return (
        {"status": f"{run.status} {run.reason}".strip(), "version": str(run.version)}
        | {f"step {key}": status for key, status in finished}
        | {f"wait {wait.key}": wait.reason for wait in waits.open_for(run.id)}
        | {f"effect {key}": status for key, status in run.effects.values_list("step_key", "status")}
        | {f"request {id}": status for id, status in run.requests.values_list("id", "status")}
    )


def discrepancies(run: Run) -> list[str]:
    """Call it on a run that is locked, or inside one snapshot of the database."""
    rebuilt: State = {}
    try:
        for event in run.events.order_by("id").iterator():
            _apply(rebuilt, event)
    except (KeyError, TypeError) as error:
        return [f"an event cannot be read ({describe(error)})"]
    stored = _stored(run)
    found = [
        f"{name} is {stored.get(name, 'missing')}, but the events say {rebuilt.get(name, 'it does not exist')}"
        for name in stored | rebuilt
        if stored.get(name) != rebuilt.get(name)
    ]
    return found and secrets.mask(run.id).data(found)
