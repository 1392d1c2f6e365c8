"""Takes a claimed run through one pass, and leaves it ended, parked or queued."""

import contextvars
import inspect
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from django.db import connection

from waypost.runs import blame, codec, context
from waypost.runs.context import logged
from waypost.runs.control import addressing
from waypost.runs.declarations import options, registry
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.engine import (
    children,
    coroutines,
    crashes,
    divergence,
    faults,
    handing_over,
    resume,
    retries,
    step_stream,
    workspace,
)
from waypost.runs.engine.interrupts import (
    PASS_THROUGH,
    Halt,
    HandBack,
    HandingOver,
    Interrupt,
    JournalError,
    LeaseLost,
    Suspend,
)
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.session import DryRun, Session
from waypost.runs.engine.watch import IN_WAYPOST, Host
from waypost.runs.errors import Recordable, Skip, describe
from waypost.runs.models import Reason, Run, Status
from waypost.runs.state import blobs, events, lifecycle, seam, waits
from waypost.runs.text import sentence

# How long a pass waits for the threads that the agent's own code left running, so that their writes are seen.
BACKGROUND_SECONDS = 2

logger = logging.getLogger(__name__)


@dataclass
class Ending:
    status: str
    reason: str = ""
    detail: str = ""
    result: bytes | None = None
    hand_over: LiveStep | None = None


def execute(run: Run, host: Host) -> None:
    session = Session(run, registry.agent(run.agent, run.version), host)
    with host.thread(run):
        try:
            try:
                _advance(session)
            except (Suspend, Halt, HandBack):
                session.check_journal()
                faults.reach(faults.Point.BEFORE_PARKING, run.id, "")
                _park(session, handing_back=isinstance(session.interrupt, HandBack))
        except LeaseLost:
            logger.warning("Run %s went to another worker, so this one drops it.", run.short_id, extra=logged(run))
        except (JournalError, Exception) as error:
            _give_up(session, error)


def _advance(session: Session) -> None:
    has_ended = False
    try:
        _run_to_end(session)
        has_ended = True
    finally:
        workspace.close(session, has_ended=has_ended)


def _run_to_end(session: Session) -> None:
    ending = None
    if session.run.stop:
        resume.load(session)
        crashes.stop_loop_at_start(session)
    else:
        ending = play(session)
    session.host.report(IN_WAYPOST)
    if ending and ending.status in (Status.SUCCEEDED, Status.HANDED_OVER):
        children.await_unasked(session)
    if ending and ending.hand_over:
        handing_over.wait_until_free(ending.hand_over)
    session.winding_down = True
    if ending is None or any(not saved.finished for saved in session.saved.values()):
        seam.above.wind_down(session)
    session.journal.transaction(lambda: _end(session, ending), may_end_run=True)


def play(session: Session) -> Ending:
    """In a context of its own, so that no run sees the context variables of the one before it in this thread."""
    coroutines.install()
    with session.closing:
        return contextvars.Context().run(_play, session)


def _play(session: Session) -> Ending:
    resume.prepare(session)
    _refuse_endless_agent_code(session)
    scope = Scope(session)
    scope.unvisited = divergence.to_visit(session)
    with context.entered(scope):  # Its validators run at every pass too.
        arguments = _input(session)
    session.back_in_agent_code()
    try:
        return _run_agent(scope, arguments)
    except PASS_THROUGH:
        raise
    except Skip as skip:
        return Ending(Status.SUCCEEDED, detail=f"It was skipped: {skip.reason}", result=codec.encode(None))
    except Recordable as error:
        return Ending(Status.FAILED, Reason.ERROR, describe(error).removeprefix("Fail: "))
    except BaseException as error:
        _block_on_error(session, error)


def _conclude(session: Session, value: Any) -> Ending:
    """Still as the agent's own code, so that the calls of `verify=` are journaled and its writes are stopped."""
    result = codec.encode(value)
    _require_declared_type(session, result)
    if session.agent.verify and not options.finished(session.agent.verify(value), "verify=", coroutines.run):
        shown = codec.dump(codec.readable(result)).decode(errors="replace")
        return Ending(Status.FAILED, Reason.VERIFICATION, f"Its result did not pass verify=: {shown:.1000}")
    return Ending(Status.SUCCEEDED, result=result)


def _run_agent(scope: Scope, arguments: dict[str, Any]) -> Ending:
    session, is_ending = scope.session, True

    def work() -> Ending | None:
        try:
            value = session.agent.call(arguments, partial(coroutines.run, is_agent=True))
        except HandingOver:
            scope.wind_up()
            return Ending(Status.HANDED_OVER, hand_over=handing_over.begin(scope))
        scope.check()
        handing_over.require_none_swallowed(scope)
        return None if session.divergences else _conclude(session, value)

    try:
        return scope.run(work)
    except BaseException as error:
        is_ending = isinstance(error, Recordable)
        raise
    finally:
        cut_short = _clear_up_after_agent(session)
        session.go_on_at("")
        session.check()
        if is_ending:
            divergence.note_passed_over(scope)
        # However the agent ended, it did so on a history that its code no longer matches.
        divergence.block_if_any(session)
        if is_ending and cut_short:
            session.halt(Reason.ERROR, f"The agent has come to its end. {cut_short[0]} Then an operator can resume.")


def _clear_up_after_agent(session: Session) -> list[object]:
    """Returns the words for each of its threads that is still at work, and each call that it forgot to await."""
    until = time.monotonic() + BACKGROUND_SECONDS
    cut_short = [problem for wait in session.background if (problem := wait(max(until - time.monotonic(), 0)))]
    for coroutine, problem in session.unawaited.values():
        if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
            coroutine.close()
            cut_short.append(problem)
    if not session.enclosing and connection.connection is not None and not connection.autocommit:
        connection.close()
    return cut_short


def _require_declared_type(session: Session, result: bytes) -> None:
    """In observe mode a tool gives None in the place of its result, so anything may come of it."""
    try:
        codec.decode(result, Any if session.run.observe else session.agent.returns)
    except codec.Mismatch as error:
        code = inspect.unwrap(session.agent.function).__code__
        session.halt(
            Reason.ERROR,
            f"The agent's result does not fit its annotation at {code.co_filename}, line {code.co_firstlineno} "
            f"({error}). A developer can fix the code; then an operator can resume.",
        )


def play_dry(
    run: Run, agent: AgentDefinition, *, read_sources: bool = True, accept: bool = False, past_sleeps: bool = False
) -> DryRun:
    """Replays against the code at hand. Writes nothing, and stops each branch at its first unfinished call."""
    dry_run = DryRun(read_sources, accept, past_sleeps)
    with suppress(Halt, Suspend):
        dry_run.ending = play(Session(run, agent, Host(), dry_run)).status
    return dry_run


def _input(session: Session) -> dict[str, Any]:
    try:
        return session.agent.parameters.restore(session.unpack(session.run.input))
    except codec.Mismatch as error:
        session.halt(
            Reason.CODE_CHANGED,
            f"Its input no longer fits {session.agent} ({error}). "
            "A developer must make the signature accept it; then an operator can resume.",
        )


def _refuse_endless_agent_code(session: Session) -> None:
    if "" in session.run.timed_out_calls and not session.dry_run:
        session.journal.transaction(lambda: session.forget_timeout(""))
        session.halt(
            Reason.ERROR,
            "The agent's own code ran past the step timeout without making a durable call. "
            "A developer should move slow work into a step; then an operator can resume.",
        )


def _block_on_error(session: Session, error: BaseException) -> NoReturn:
    if isinstance(error, codec.Unstorable):
        problem = f"The agent's result cannot be stored: {error}"
    else:
        problem = f"The agent's code raised{blame.raised_at(error, session.agent.function)} {describe(error)}"
    if not session.dry_run:
        trace = retries.frames_of(error)
        session.journal.transaction(
            lambda: events.log(session.run.id, "agent.error", error=describe(error), traceback=trace)
        )
    session.halt(Reason.ERROR, f"{sentence(problem)} A developer can fix the code; then an operator can resume.")


def _end(session: Session, ending: Ending | None) -> None:
    run, loose_ends = lifecycle.with_loose_ends(session.run)
    # Cancelled at the last moment. Whoever did it was told so, and may have asked for an undo.
    is_cancelled = run.stop != session.run.stop and run.stop != Run.Stop.DEADLINE
    is_held = ending and run.paused and any(wait.needs_acceptance for wait in waits.load_open(run.id))
    hand_over = ending.hand_over if ending else None
    if is_cancelled or is_held or (hand_over and (run.stop or run.paused)):
        lifecycle.release(run, Run.Cause.WAIT, woken=True, **_totals(session))
    elif hand_over:
        handing_over.commit(hand_over, run, **_totals(session))
    elif ending is None:
        lifecycle.end_stopped(run, **_totals(session))
    else:
        result = None if ending.result is None else blobs.pack(run.id, ending.result)
        facts: dict[str, Any] = {"result": result, "loose_ends": loose_ends} | _totals(session)
        lifecycle.end(run, ending.status, ending.reason, ending.detail, **facts)
        # Most runs read no signal, and save the query.
        if (run.key or run.first_id) and any(saved.kind in ("signal", "turn") for saved in session.saved.values()):
            addressing.start_next_if_unread(run, session.agent)


def _park(session: Session, *, handing_back: bool) -> None:
    def release() -> None:
        run = lifecycle.lock(session.run.id)
        for reason, detail, data in session.halts:
            waits.add(run.id, waits.halting_key(reason), reason, detail, **data)
        newly_stopped = run.stop != session.run.stop
        if newly_stopped:
            lifecycle.withdraw(run)
        unbroken = handing_back and not run.woken and not session.stale_sources
        cause = Run.Cause.HANDBACK if unbroken else Run.Cause.WAIT
        lifecycle.release(run, cause, woken=run.woken or handing_back or newly_stopped, **_totals(session))

    session.journal.transaction(release)


def _totals(session: Session) -> dict[str, Any]:
    return {"resume_seconds": session.resume_seconds} | session.progress_fields()


def _give_up(session: Session, error: BaseException) -> None:
    """After a fault of the journal or of Waypost itself. If even this write fails, the lease runs out."""
    logger.error(
        "Run %s was interrupted: %s", session.run.short_id, describe(error), exc_info=error, extra=logged(session.run)
    )
    passing = isinstance(error, JournalError) and not error.lasting

    def release() -> None:
        run = lifecycle.lock(session.run.id)
        if not passing:
            detail = f"Waypost could not go on with it: {describe(error)}. An operator can resume it."
            waits.add(run.id, waits.halting_key(Reason.ERROR), Reason.ERROR, detail)
        step_stream.withdraw_words(run)
        lifecycle.release(run, Run.Cause.CRASH, woken=True)

    with suppress(Interrupt):
        session.journal.catch_up()
        session.journal.transaction(release)
