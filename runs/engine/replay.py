"""Runs an agent from the top, and turns whatever it does into an ending or an interrupt."""

import os
import sys
import sysconfig
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from waypost.runs import codec, context
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.engine import divergence, resume, retries
from waypost.runs.engine.interrupts import PASS_THROUGH, Halt, Suspend
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.session import Rehearsal, Session
from waypost.runs.engine.watch import Host
from waypost.runs.errors import Recordable, Skip, describe
from waypost.runs.models import Reason, Run, Status
from waypost.runs.state import events
from waypost.runs.text import sentence


@dataclass
class Ending:
    status: str
    reason: str = ""
    detail: str = ""
    result: bytes | None = None


def play(session: Session) -> Ending:
    resume.prepare(session)
    _refuse_endless_agent_code(session)
    agent, scope = session.agent, Scope(session)
    scope.unvisited = divergence.to_visit(session)
    arguments = _input(session)
    session.back_in_agent_code()
    try:
        value = _run_agent(scope, arguments)
        result = codec.encode(value)
        verified = agent.verify is None or agent.verify(value)
    except PASS_THROUGH:
        raise
    except Skip as skip:
        return Ending(Status.SUCCEEDED, detail=f"It was skipped: {skip.reason}", result=codec.encode(None))
    except Recordable as error:
        return Ending(Status.FAILED, Reason.ERROR, describe(error).removeprefix("Fail: "))
    except BaseException as error:
        _block_on_error(session, error)
    if not verified:
        shown = codec.dump(codec.readable(result)).decode(errors="replace")
        return Ending(Status.FAILED, Reason.VERIFICATION, f"Its result did not pass verify=: {shown:.1000}")
    return Ending(Status.SUCCEEDED, result=result)


def _run_agent(scope: Scope, arguments: dict[str, Any]) -> Any:
    session = scope.session
    try:
        return scope.run(lambda: session.agent.parameters.call(session.agent.function, arguments))
    finally:
        # However the agent ended, it did so on a history that its code no longer matches.
        if session.interrupt is None:
            divergence.block_if_any(session)


def rehearse(run: Run, agent: AgentDefinition, *, read_sources: bool = True, accept: bool = False) -> Rehearsal:
    """Replays against the code at hand. Writes nothing, and stops each branch at its first unfinished call."""
    rehearsal = Rehearsal(read_sources, accept)
    # As in a worker, a tool that an agent calls from a thread of its own is refused rather than run.
    was, context.in_worker = context.in_worker, True
    try:
        with suppress(Halt, Suspend):
            rehearsal.ending = play(Session(run, agent, Host(), rehearsal)).status
    finally:
        context.in_worker = was
    return rehearsal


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
    if "" in session.run.timed_out_calls and not session.rehearsal:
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
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_ours(frame.filename)]
        # The agent may itself be installed as a library.
        home = os.path.dirname(getattr(sys.modules.get(session.agent.function.__module__), "__file__", None) or "<")
        own = [frame for frame in frames if not _is_library(frame.filename)]
        own = own or [frame for frame in frames if os.path.dirname(frame.filename) == home]
        place = f" at {own[-1].filename}, line {own[-1].lineno}," if own else ""
        problem = f"The agent's code raised{place} {describe(error)}"
    if not session.rehearsal:
        trace = retries.frames_of(error)
        session.journal.transaction(
            lambda: events.log(session.run.id, "agent.error", error=describe(error), traceback=trace)
        )
    session.halt(Reason.ERROR, f"{sentence(problem)} A developer can fix the code; then an operator can resume.")


def _is_library(filename: str) -> bool:
    return filename.startswith(("<", *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))))


def _is_ours(filename: str) -> bool:
    return filename.startswith(__file__.removesuffix("runs/engine/replay.py")) and "/examples/" not in filename
