"""Events as sentences."""

import json
from typing import Any

from waypost.display.keys import call_in_words
from waypost.runs.models import Event
from waypost.runs.models.step import CANCELLED
from waypost.runs.text import shortened

VIA = {
    "fallback": "By its fallback",
    "lookup": "Found by a look-up",
    "person": "Resolved by a person",
    "completed": "Answered later",
    "reused": "Done by an earlier run",
    "late": "Reported late",
    "simulated": "Simulated",
    CANCELLED: "Cancelled with its task",
}

# By kind. What a sentence does not use is appended, so an event never hides a fact.
SENTENCES = {
    "run.status": "Now {status}",
    "run.crashed": "Crashed: {detail}",
    "run.interrupted": "Interrupted: {detail}",
    "run.forked": "Forked from run {original}",
    "run.copied": "Copied {steps} steps of its original",
    "run.superseded": "Re-run as {fork}",
    "signal.passed_on": "Its unread signals went to run {next}",
    "run.undo_ordered": "Ordered an undo, which run {undo} makes",
    "run.paused": "Paused",
    "run.resumed": "Resumed",
    "run.moved": "Moved from version {was} to {version}",
    "run.stopping": "{detail}",
    "resume.checked": "Checked {checkpoints} checkpoints",
    "resume.sources": "Read its sources again",
    "resume.intents": "Settled open intents",
    "resume.versions": "Compared versions",
    "resume.continued": "Continued from its checkpoints after a {cause}",
    "step.finished": "Step {status}",
    "attempt.failed": "Attempt {attempt} failed: {error}",
    "attempt.timed_out": "Attempt {attempt} timed out: {error}",
    "agent.error": "The agent raised {error}",
    "wait.opened": "{detail}",
    "wait.closed": "The wait ({reason}) ended: {outcome}",
    "effect.status": "{tool} is {status}",
    "effect.lookup": "Looked {tool} up: {finding}",
    "effect.duplicate": "Duplicate of {tool}: {detail}",
    "effect.duplicate_checked": "Checked the duplicate of {tool}",
    "effect.reuse_undone": "{detail}",
    "undo.declined": "Said to undo no more",
    "approval.requested": "Asked a person about {tool}",
    "approval.decision": "{verdict} the request for {tool}",
    "approval.closed": "The request for {tool} is {status}",
    "budget.raised": "{detail}",
    "budget.warning": "{detail}",
    "budget.overrun": "{detail}",
    "workspace.dropped": "Its changes to the files were dropped, since it writes outside",
    "version.changed": "{detail}",
    "provider.state": "Provider {provider} is {state}",
    "provider.resumed": "Had provider {provider} tried again",
    "user.added": "Added user {user}",
    "user.password_changed": "Changed their own password",
    "user.wrong_password": "A wrong password was given for {user}",
    "token.added": "Added API token {name} for {user}",
    "token.revoked": "Revoked API token {name} of {user}",
    "schedule.failed": "Schedule {name} could not start its run: {detail}",
    "database.restored": "Marked {runs} open runs as restored from a backup of {taken_at}",
    "run.restored": "Restored from a backup of {taken_at}, so each further write is checked first",
    "run.caught_up": "Said to be past all that the restore lost",
    "identities.trusted": "Stopped doubting once= identities after a restore",
    "tool.retired": "Retired tool {tool}",
    "writes.held": "Put outside writes on hold",
    "writes.released": "Lifted the hold on outside writes",
    "setting.added": "Added {what} {name}",
    "setting.changed": "Changed {what} {name}",
    "setting.deleted": "Deleted {what} {name}",
}
WORDS = {"verified": "finished", "approve": "Approved", "reject": "Rejected", "edit": "Edited", "answer": "Answered"}
# Kept for programs, or too long for a line.
UNSPOKEN = {"traceback", "loss", "how", "row", "request", "changes", "summary"}


def tell(event: Event) -> str:
    """With who did it and why, for where no column says so."""
    note = event.data.get("note")
    return headline(event) + (f" by {event.actor}" if event.actor and note else "") + (f": {note}" if note else "")


def headline(event: Event) -> str:
    if event.kind == "step.finished" and event.data.get("via") == CANCELLED:
        return "Step cancelled"
    place = f", at {call_in_words(event.key)}" if event.kind == "resume.continued" and event.key else ""
    try:
        return SENTENCES[event.kind].format_map(_in_words(event.data)) + place
    except KeyError:
        return event.kind.replace(".", " ").replace("_", " ").capitalize()


def _in_words(data: dict[str, Any]) -> dict[str, Any]:
    return data | {name: WORDS.get(data[name], data[name]) for name in ("status", "verdict") if name in data}


def facts(event: Event) -> list[tuple[str, str]]:
    """What the headline leaves out."""
    said = SENTENCES.get(event.kind, "")
    rest = [
        (name.replace("_", " "), _short(value))
        for name, value in event.data.items()
        if f"{{{name}}}" not in said and name not in UNSPOKEN and value not in ("", None, [])
    ]
    changes = event.data.get("changes") or ()
    if isinstance(changes, dict):  # As a command's `field=value` gave them.
        return [(name.replace("_", " "), _short(value) or "(empty)") for name, value in changes.items()] + rest
    if not event.kind.startswith("setting."):
        return rest + [("changed", _short(change)) for change in changes]
    return [_change(event.kind, *change) for change in changes] + rest


def _change(kind: str, label: str, was: str, now: str) -> tuple[str, str]:
    return label, f"{was or '(empty)'} → {now or '(empty)'}" if kind == "setting.changed" else now or was


def _short(value: Any) -> str:
    return shortened(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 500)
