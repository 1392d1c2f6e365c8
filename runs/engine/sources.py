"""Reads sources again after a wait or a crash, so that a run never acts on data that has changed under it."""

from typing import Any

from waypost.runs import codec, context
from waypost.runs.control import operating
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import SourceDefinition
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.durations import in_words
from waypost.runs.engine import steps
from waypost.runs.engine.idling import IdleTimeout
from waypost.runs.engine.interrupts import PASS_THROUGH, Halt
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.saved_steps import SavedStep
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.session import Session
from waypost.runs.errors import DoNotRetry, describe
from waypost.runs.guard.writes import forbidden
from waypost.runs.models import Reason, Step
from waypost.runs.state import blobs, events, policies, waits

UNREADABLE = "unreadable"
# These say that the data is gone, not that the way to it is down for a moment.
LASTING = (DoNotRetry, FileNotFoundError, NotADirectoryError, IsADirectoryError, steps.BadResult)
SHOWN = 5


def call_source(scope: Scope, source: SourceDefinition, arguments: Arguments) -> Any:
    session = scope.session
    step = LiveStep(scope, source.kind, source.name, arguments, versions=source.versions)
    if not step.finished:
        step.go_live(source.retry)
        steps.perform(step, source, source.time_allowed(session.step_timeout))
        return step.conclude(source.returns)
    if step.saved and step.key in session.stale_sources:
        _block_on(session, [_read_again(session, source, step.saved, arguments)])
    return step.outcome(source.returns)


def read_all_again(session: Session) -> int:
    """Before replay. A source whose arguments cannot be restored exactly is read when replay reaches it."""
    recorded = [one for one in session.saved.values() if one.kind == "source" and one.status == Step.Status.VERIFIED]
    if not recorded or not session.reads_again:
        return 0
    session.stale_sources = {saved.key for saved in recorded}
    changes = []
    for saved in recorded:
        source = registry.find("source", saved.name, saved.version)
        if isinstance(source, SourceDefinition) and source.is_findable and not source.is_closure:
            inputs = session.unpack(saved.inputs)
            if (arguments := source.parameters.restore_exactly(inputs)) is not None:
                changes.append(_read_again(session, source, saved, arguments))
    _block_on(session, changes)
    return len(recorded)


def _read_again(
    session: Session, source: SourceDefinition, saved: SavedStep, arguments: Arguments
) -> tuple[str, str, str] | None:
    """The key, a token for the new value and a description, if the source has changed in a way that blocks."""
    session.stale_sources.discard(saved.key)
    timeout, returns = source.time_allowed(session.step_timeout), source.returns
    try:
        before = _fingerprint(saved.output, returns)
    except codec.Mismatch:
        return None  # Replay reports this.
    on_write = forbidden(
        "a source is read again after every wait. "
        "Declare it read_only=True if that only reads, or move it into a @tool",
        reads_over_http=source.read_only,
    )
    try:
        if saved.key in session.run.timed_out_calls:
            raise TimeoutError(f"no result within {in_words(timeout)}")
        place = context.InCall(session, f"source {saved.key}", on_write=on_write, idle=IdleTimeout.of(source))
        with session.inside(saved.key, place, timeout):
            output = steps.checked(source, context.apart(source.parameters.call, source.function, arguments))
    except PASS_THROUGH:
        raise
    except BaseException as error:
        if source.on_change == "block" and not isinstance(error, LASTING) and UNREADABLE not in saved.marks:
            _retry_unless_spent(session, source, saved, error)
        token, change = UNREADABLE, f"it can no longer be read ({describe(error)})"
    else:
        _note_recovery(session, saved)
        if (token := _fingerprint(output, returns)) == before:
            return None
        found = list(codec.differences(codec.readable(saved.output), codec.readable(output)))
        change = "; ".join(found[:SHOWN]) + (f"; and {len(found) - SHOWN} more" if len(found) > SHOWN else "")
    if token in saved.marks:
        return None
    shown = ", ".join(f"{name}={value!r:.100}" for name, value in blobs.readable(codec.encode(arguments)).items())
    description = f"{source.name}({shown}) has changed: {change or 'its types differ'}"
    if source.on_change == "block":
        return saved.key, token, description
    _log_change(session, saved, token, description)
    return None


def _fingerprint(output: bytes, returns: Any) -> str:
    """Of the data alone, since a checkpoint may have no details."""
    return codec.fingerprint(codec.decode(codec.without_details(output), returns))


def _log_change(session: Session, saved: SavedStep, token: str, description: str) -> None:
    def write() -> None:
        operating.mark_step(session.run, saved.key, token)
        events.log(session.run.id, "source.changed", saved.key, detail=description, kept=True)

    if session.dry_run:
        session.dry_run.notes.append(f"{description}. The recorded value is kept.")
    else:
        session.journal.transaction(write)


def _block_on(session: Session, results: list[tuple[str, str, str] | None]) -> None:
    changes = [change for change in results if change]
    if not changes:
        return
    more = f" So have {len(changes) - SHOWN} more." if len(changes) > SHOWN else ""
    session.halt(
        Reason.SOURCE_CHANGED,
        " ".join(f"Source {description}." for _, _, description in changes[:SHOWN])
        + f"{more} An operator can put the data back and resume, or go on with the recorded values: `resume --accept`.",
        changes=[(key, token) for key, token, _ in changes],
    )


def _retry_unless_spent(session: Session, source: SourceDefinition, saved: SavedStep, error: BaseException) -> None:
    def count_failure() -> None:
        Step.objects.filter(run=session.run, key=saved.key).update(failures=saved.failures + 1)
        session.forget_timeout(saved.key)

    if session.dry_run:
        return
    policy = session.journal.read(lambda: policies.retry_or_built_in(source.retry))
    session.journal.transaction(count_failure)
    saved.failures += 1
    if (failures := saved.failures - saved.failures_forgiven) >= policy.max_attempts:
        return
    delay = policy.jittered_delay_after(failures)
    detail = f"Source {saved.key} could not be read again ({describe(error)}). The next try is in {in_words(delay)}."
    key, due_at = waits.halting_key(Reason.RETRY), session.journal.now + delay
    session.waits[key] = session.journal.transaction(
        lambda: waits.add(session.run.id, key, Reason.RETRY, detail, due_at=due_at)
    )
    session.end_pass(Halt())


def _note_recovery(session: Session, saved: SavedStep) -> None:
    if saved.failures > saved.failures_forgiven and not session.dry_run:
        rows = Step.objects.filter(run=session.run, key=saved.key)
        session.journal.transaction(lambda: rows.update(failures_forgiven=saved.failures))
