"""Rebuilds a run's state from its events alone, and compares that with the stored rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from runs import waits
from runs.models import Event, Run, Step

State = dict[str, str]


@dataclass
class Ledger:
    """How one app's rows follow from events: `apply` folds an event into the state that `stored` reads."""

    apply: Callable[[State, Event], None]
    stored: Callable[[Run], State]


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


def _stored(run: Run) -> State:
    finished = run.steps.exclude(status=Step.Status.IN_PROGRESS).values_list("key", "status")
    return (
        {"status": f"{run.status} {run.reason}".strip(), "version": str(run.version)}
        | {f"step {key}": status for key, status in finished}
        | {f"wait {wait.key}": wait.reason for wait in waits.open_for(run.id)}
    )


ledgers: list[Ledger] = [Ledger(_apply, _stored)]


def rebuild(events: Iterable[Event]) -> State:
    state: State = {}
    for event in events:
        for ledger in ledgers:
            ledger.apply(state, event)
    return state


def discrepancies(run: Run) -> list[str]:
    """Call it on a run that is locked, or inside one snapshot of the database."""
    rebuilt = rebuild(run.events.order_by("id").iterator())
    stored = {name: value for ledger in ledgers for name, value in ledger.stored(run).items()}
    return [
        f"{name} is {stored.get(name, 'missing')}, but the events say {rebuilt.get(name, 'it does not exist')}"
        for name in stored | rebuilt
        if stored.get(name) != rebuilt.get(name)
    ]
