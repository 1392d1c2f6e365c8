"""Rebuilds a run's state from its events alone, and compares that with the stored rows."""

from waypost.runs.database import prepared
from waypost.runs.errors import describe
from waypost.runs.models import Event, Run
from waypost.runs.models.step import COPIED_FROM
from waypost.runs.state import secrets

State = dict[str, str]

STORED = """
SELECT 'step ' || key, status FROM waypost_step WHERE run_id = %(run)s AND status <> 'in_progress'
UNION ALL SELECT 'wait ' || key, reason FROM waypost_wait WHERE run_id = %(run)s AND closed_at IS NULL
UNION ALL SELECT 'effect ' || step_key, status FROM waypost_effect WHERE run_id = %(run)s
UNION ALL SELECT 'request ' || id, status FROM waypost_request WHERE run_id = %(run)s
"""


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
    own = {"status": f"{run.status} {run.reason}".strip(), "version": str(run.version)}
    stored = own | dict(prepared.rows(STORED, {"run": run.id}))
    if run.first_id and not run.rehearsal:
        # One event stands for all that a fork has copied.
        for key in run.steps.filter(checkpoint__context__has_key=COPIED_FROM).values_list("key", flat=True):
            del stored[f"step {key}"]
    return stored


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
