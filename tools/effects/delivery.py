"""Hands the result of an effect that has happened to the agent. Nothing here can cause a second call."""

from typing import Any

from waypost.runs import codec, conf
from waypost.runs.database import clock
from waypost.runs.engine.call import Call
from waypost.runs.engine.interrupts import PASS_THROUGH
from waypost.runs.engine.session import Session
from waypost.runs.engine.steps import UNVERIFIED
from waypost.runs.engine.waiting import deadline
from waypost.runs.errors import TimedOut, describe
from waypost.runs.models import Reason, Wait
from waypost.tools.definitions import ToolDefinition
from waypost.tools.effects import ledger
from waypost.tools.effects.action import Action
from waypost.tools.models import Effect
from waypost.tools.values import Pending

Status = Effect.Status


def annotation(call: Call, tool: ToolDefinition) -> Any:
    """In observe mode a tool with no `simulate=` gives None, whatever it is declared to return."""
    record = call.record
    return Any if record and record.via == "simulated" and record.output == b"null" else tool.returns


def note_pending(action: Action, pending: Pending) -> None:
    call = action.call

    def write() -> Effect:
        now = call.journal.now
        deadline(call, pending.timeout or conf.human_timeout())
        effect = Effect.objects.filter(id=action.key).first()
        if effect is None:
            return action.add_effect(Status.PENDING, attempt=1, first_sent_at=now, sent_at=now, quiet_at=now)
        # The answer may have come back before the tool did.
        if effect.status == Status.SENDING:
            ledger.change(effect, Status.PENDING)
        return effect

    action.effect = call.journal.transaction(write)


def deliver(action: Action) -> Any:
    call, tool, effect = action.call, action.tool, action.effect
    assert effect is not None
    if effect.status == Status.PENDING:
        call.decide(lambda: _await_answer(call, effect))
        if call.finished:
            return call.conclude()
    happened = f"{call} took effect, and will not be called again."
    if effect.result is None:
        advice = f"An operator can supply a result: `resolve {effect.handle} --happened RESULT`."
        call.wait(Reason.ERROR, f"{happened} {effect.note} {advice}", topic=effect.key)
    output = call.session.unpack(effect.result)
    try:
        value = codec.decode(output, tool.returns)
    except codec.Mismatch as error:
        call.wait(
            Reason.ERROR,
            f"{happened} Its result does not fit its annotation ({error}). A developer can fix that and resume, "
            f"or an operator can supply another result: `resolve {effect.handle} --happened RESULT`.",
            topic=effect.key,
        )
    require_verified(action, value, happened)
    call.finish(output, via=effect.via)
    return call.conclude(tool.returns)


def require_verified(action: Action, value: Any, happened: str) -> None:
    if problem := _verify(action, value):
        action.call.wait(
            Reason.VERIFICATION,
            f"{happened} Its result {problem}. "
            "An operator can check the receiver, then go on with it: `resume --accept`.",
            changes=[(action.call.key, UNVERIFIED)],
        )


def result_of(session: Session, tool: ToolDefinition, effect: Effect) -> Any:
    """As typed as the code at hand can make it."""
    if effect.result is None:
        return None
    stored = session.unpack(effect.result)
    try:
        return codec.decode(stored, tool.returns)
    except codec.Mismatch:
        return codec.decode(stored)


def _await_answer(call: Call, effect: Effect) -> Wait | None:
    effect.refresh_from_db()
    if effect.status != Status.PENDING:
        return None
    due = deadline(call, conf.human_timeout())
    assert due is not None
    if due <= call.journal.now:
        call.fail(TimedOut(f"{call.name} went out, but its answer had not come by {clock.in_words(due)}."))
        return None
    detail = f"{call} went out. The run waits until {clock.in_words(due)} for the receiver to complete {effect.key}."
    return call.add_wait(Reason.TOOL, detail, topic=effect.key, due_at=due)


def _verify(action: Action, value: Any) -> str:
    call, verify = action.call, action.tool.verify
    if verify is None or UNVERIFIED in call.remember().marks:
        return ""
    key = f"{call.key} verify"
    if key in call.session.run.timed_out_calls:
        call.journal.transaction(lambda: call.session.forget_timeout(key))
        return "could not be verified in time"
    try:
        passed = call.session.consult(key, f"verify= of {call}", action.timeout, lambda: verify(value))
    except PASS_THROUGH:
        raise
    except BaseException as error:
        return f"could not be verified ({describe(error)})"
    return "" if passed else "did not pass verify="
