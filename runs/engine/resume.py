"""The procedure that starts every pass: check digests, read sources, settle intents, compare versions, continue."""

import json
import time
from functools import partial
from typing import Any

from waypost.runs.control import operating
from waypost.runs.database.sql import NO_WAIT_FOR_DISK
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import StepDefinition
from waypost.runs.engine import crashes, saved_steps, sources
from waypost.runs.engine.interrupts import Halt, Suspend
from waypost.runs.engine.journal import fence
from waypost.runs.engine.session import Session
from waypost.runs.models import Reason, Run
from waypost.runs.state import events, seam, waits

Log = list[tuple[str, dict[str, Any]]]

WRITE_LOG = f"""{fence()}, event AS ({events.APPEND} WHERE EXISTS (SELECT FROM fence))
SELECT * FROM fence WHERE {NO_WAIT_FOR_DISK}"""


def load(session: Session) -> list[str]:
    """Loads after claiming, never before, and returns what is damaged."""
    run = session.run
    is_new = run.cause == Run.Cause.START and not run.writes and not run.live_checkpoints
    session.saved, damage = ({}, []) if is_new else session.journal.read(lambda: saved_steps.load(run))
    if session.saved or run.stop or session.dry_run:
        session.waits = session.journal.read(lambda: {wait.key: wait for wait in waits.load_open(run.id)})
    if session.dry_run:
        _as_if_resumed(session, session.dry_run.accept)
    turns = (key for key, one in session.saved.items() if one.kind == "turn" and one.finished)
    session.last_turns = {key.rpartition("@")[0]: key for key in turns}
    return damage


def _as_if_resumed(session: Session, accept: bool) -> None:
    for wait in session.waits.values():
        if wait.needs_acceptance and not accept:
            session.halt(wait.reason, wait.detail)
        if accept and (tool := wait.data.get("tool")):
            session.run.tools = [*(session.run.tools or ()), tool]
        for key, token in wait.data.get("changes", ()) if accept else ():
            if saved := session.saved.get(key):
                saved.marks.append(token)
    session.waits = {key: wait for key, wait in session.waits.items() if not wait.blocks}


def prepare(session: Session) -> None:
    damage = load(session)
    if not session.dry_run:
        crashes.stop_loop_at_start(session)
    if not session.saved and not damage:
        return
    log: Log = []
    try:
        _check_everything(session, damage, log)
    except (Halt, Suspend):
        _write(session, log)
        raise
    # Replay finds the step at which it goes on. The whole log waits for that, and so stays one commit.
    session.unlogged.append(partial(_write, session, log))
    session.closing.callback(session.go_on_at, "")


def _check_everything(session: Session, damage: list[str], log: Log) -> None:
    log.append(("resume.checked", {"checkpoints": session.run.live_checkpoints, "damaged": damage[:20]}))
    if damage:
        session.halt(
            Reason.CHECKPOINT_CORRUPT,
            f"Its journal is damaged: {'; '.join(damage[:3])}. "
            "An operator can restore those rows from a backup and resume, or `fork` the run to go on from there.",
        )
    read = sources.read_all_again(session)
    log.append(("resume.sources", {"read": read, "rechecked": seam.above.recheck(session)}))
    log.append(("resume.intents", {"open": seam.above.settle_intents(session)}))
    log.append(("resume.versions", {"changes": _compare_versions(session)}))


def _compare_versions(session: Session) -> list[str]:
    """Logs, once, each step or tool whose schema is not what it was. A changed `version=` is replay's to judge."""
    changes = []
    latest = {(saved.kind, saved.name): saved for saved in session.saved.values() if saved.finished}
    for saved in latest.values():
        definition = registry.find(saved.kind, saved.name, saved.version)
        if isinstance(definition, StepDefinition):
            changes += note_changes(session, saved, definition.versions)
    return changes


def note_changes(session: Session, saved: saved_steps.SavedStep, versions: dict[str, Any]) -> list[str]:
    """Records how `versions` (tool schema, instructions, model) differ from those that a call was made with."""
    recorded = json.loads(saved.versions)
    changes = []
    for what in sorted((recorded.keys() & versions.keys()) - {"version"}):
        token = f"{what} {versions[what]}"
        if recorded[what] != versions[what] and token not in saved.marks:
            changes.append(
                f"The {what} of {saved.kind} {saved.name} changed from {recorded[what]} to {versions[what]}."
            )
            _record_change(session, saved, token, what, changes[-1])
    return changes


def _record_change(session: Session, saved: saved_steps.SavedStep, token: str, what: str, detail: str) -> None:
    def write() -> None:
        operating.mark_step(session.run, saved.key, token)
        events.log(session.run.id, "version.changed", saved.key, what=what, detail=detail)

    if session.dry_run:
        session.dry_run.notes.append(detail)
    else:
        session.journal.transaction(write)
    saved.marks.append(token)


def _write(session: Session, log: Log, key: str | None = None) -> None:
    if not session.dry_run:
        entries = [events.build(session.run.id, kind, **data) for kind, data in log]
        if key is not None:
            seconds = round(time.monotonic() - session.started, 4)
            entries.append(
                events.build(session.run.id, "resume.continued", key, cause=session.run.cause, seconds=seconds)
            )
        session.journal.write_uncounted(WRITE_LOG, {"entries": json.dumps(entries)})
