"""Hands the result of an effect that has happened to the agent. Nothing here can cause a second call."""

from typing import Any

from waypost.runs import codec, conf
from waypost.runs.database import clock
from waypost.runs.engine.interrupts import PASS_THROUGH
from waypost.runs.engine.live_step import LiveStep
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


def annotation(step: LiveStep, tool: ToolDefinition) -> Any:
    """In observe mode a tool with no `simulate=` gives None, whatever it is declared to return."""
    saved = step.saved
    return Any if saved and saved.via == "simulated" and saved.output == b"null" else tool.returns


def note_pending(action: Action, pending: Pending) -> None:
    step = action.step

    def write() -> Effect:
        now = step.journal.now
        deadline(step, conf.human_timeout() if pending.timeout is None else pending.timeout)
        effect = Effect.objects.filter(id=action.key).first()
        if effect is None:
            return action.add_effect(Status.PENDING, attempt=1, first_sent_at=now, sent_at=now, quiet_at=now)
        # The answer may have come back before the tool did.
        if effect.status == Status.SENDING:
            ledger.change(effect, Status.PENDING)
        return effect

    action.effect = step.journal.transaction(write)


def deliver(action: Action) -> None:
    step, tool, effect = action.step, action.tool, action.effect
    assert effect is not None
    if effect.status == Status.PENDING:
        step.decide(lambda: _await_answer(step, effect))
        if step.finished:
            return
    happened = f"{step} took effect, and will not be called again."
    if effect.result is None:
        advice = f"An operator can supply a result: `resolve {effect.handle} --happened RESULT`."
        step.wait(Reason.ERROR, f"{happened} {effect.note} {advice}", topic=effect.key)
    output = step.session.unpack(effect.result)
    try:
        value = codec.decode(output, tool.returns)
    except codec.Mismatch as error:
        step.wait(
            Reason.ERROR,
            f"{happened} Its result does not fit its annotation ({error}). A developer can fix that and resume, "
            f"or an operator can supply another result: `resolve {effect.handle} --happened RESULT`.",
            topic=effect.key,
        )
    require_verified(action, value, happened)
    step.finish(output, via=effect.via)


def require_verified(action: Action, value: Any, happened: str) -> None:
    if problem := _verify(action, value):
        action.step.wait(
            Reason.VERIFICATION,
            f"{happened} Its result {problem}. "
            "An operator can check the receiver, then go on with it: `resume --accept`.",
            changes=[(action.step.key, UNVERIFIED)],
        )


def result_of(session: Session, tool: ToolDefinition, effect: Effect) -> Any:
    """As typed as the code at hand can make it."""
    return None if effect.result is None else codec.decode_loosely(session.unpack(effect.result), tool.returns)


def _await_answer(step: LiveStep, effect: Effect) -> Wait | None:
    effect.refresh_from_db()
    if effect.status != Status.PENDING:
        return None
    due = deadline(step, conf.human_timeout())
    assert due is not None
    if due <= step.journal.now:
        step.fail(TimedOut(f"{step.name} went out, but its answer had not come by {clock.in_words(due)}."))
        return None
    detail = f"{step} went out. The run waits until {clock.in_words(due)} for the receiver to complete {effect.key}."
    return step.add_wait(Reason.TOOL, detail, topic=effect.key, due_at=due)


def _verify(action: Action, value: Any) -> str:
    step, verify = action.step, action.tool.verify
    if verify is None or UNVERIFIED in step.remember().marks:
        return ""
    key = f"{step.key} verify"
    if key in step.session.run.timed_out_calls:
        step.journal.transaction(lambda: step.session.forget_timeout(key))
        return "could not be verified in time"
    try:
        passed = step.session.consult(key, f"verify= of {step}", action.timeout, lambda: verify(value))
    except PASS_THROUGH:
        raise
    except BaseException as error:
        return f"could not be verified ({describe(error)})"
    return "" if passed else "did not pass verify="
