"""Observe mode: a write is reported, never made."""

from typing import Any

from waypost.runs import codec, context
from waypost.runs.engine import steps, workspace
from waypost.runs.errors import UsageError
from waypost.runs.guard.writes import forbidden
from waypost.runs.models.step import UNASKED
from waypost.runs.state import blobs, seam
from waypost.runs.text import clean
from waypost.tools.effects import approval, delivery, once, renaming
from waypost.tools.effects.action import Action
from waypost.tools.models import Effect


def simulate(action: Action) -> Any:
    step, tool = action.step, action.tool
    if tool.sends_files:
        workspace.fix(step)
    if family := action.family_writes:
        family.reuse(action)
        if step.finished:
            return step.conclude(tool.returns)
    if tool.once and (done := _already_done(action)) is not None:
        step.finish(done, via="reused")
        return step.conclude(tool.returns)
    needs, output = approval.needs(action), codec.encode(None)
    if tool.simulate:
        on_write = forbidden("this run only observes. Have it return a value and change nothing")
        with context.entered(
            context.InCall(step.session, f"simulate= of {step}", 1, str(action.key), on_write=on_write)
        ):
            value = tool.ask(tool.simulate, action.arguments)
        try:
            output = steps.stored(tool, value)[0]
        except steps.BadResult as error:
            raise UsageError(f"simulate= of {tool} is wrong: {error}.") from None
    note = clean(" ".join(need.why for need in needs))
    step.on_finish = lambda: action.add_effect(Effect.Status.SIMULATED, needed_approval=bool(needs), note=note)
    step.finish(output, via="simulated")
    return step.conclude(delivery.annotation(step, tool))


def note_if_unasked(action: Action) -> None:
    """In a rehearsal, whose record may hold a rejection that nobody would now get to give."""
    step = action.step
    if seam.above.fork(step.session).was_asked_for(step):
        action.tool = action.tool.in_force(step.session, step.key)
        if not approval.needs(action):
            step.mark(UNASKED)


def _already_done(action: Action) -> bytes | None:
    """A real run would reuse this result and send nothing, so there is nothing to report."""
    identities = once.identities(action)

    def look() -> bytes | None:
        other = once.holder(action, identities)
        if other is None or other.result is None or not renaming.is_renamed(other.tool, action.tool.name):
            return None
        is_reused = not once.is_stranger(action, other) and once.has_same_arguments(action, other)
        return blobs.unpack(other.result) if is_reused else None

    return action.step.journal.transaction(look)
