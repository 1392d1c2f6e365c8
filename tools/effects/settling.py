"""Establishes what became of an attempt whose outcome is unknown, as far as the tool's declaration allows."""

from dataclasses import replace
from datetime import datetime, timedelta
from types import NoneType
from typing import Any

from waypost.runs.database import clock
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.engine import retries, steps
from waypost.runs.engine.interrupts import PASS_THROUGH
from waypost.runs.engine.session import Session
from waypost.runs.errors import DoNotRetry, describe
from waypost.runs.models import Reason, Wait
from waypost.runs.state import policies, waits
from waypost.runs.text import clean
from waypost.tools.definitions import ToolDefinition
from waypost.tools.effects import keys, ledger, restoring
from waypost.tools.effects.action import Action, Attempt, timeout_of
from waypost.tools.models import Effect
from waypost.tools.values import ABSENT, ToolCall

Status = Effect.Status


def may_resend(tool: ToolDefinition, effect: Effect, now: datetime) -> bool:
    """A resend must be over before the receiver forgets the key, counted from the first intent."""
    if effect.refused:
        return False
    if tool.idempotent_for and effect.first_sent_at and not tool.repeatable:
        return now + timeout_of(tool) + tool.settle_time < effect.first_sent_at + tool.idempotent_for
    return tool.repeatable


def mark_interrupted(session: Session, tool: ToolDefinition | None, effect: Effect) -> None:
    """For an intent that an earlier pass left open."""
    session.journal.transaction(lambda: _mark_unknown(session, tool, effect, "Its worker was lost during the call."))


def mark_failed(action: Action, attempt: Attempt, status: str) -> bool:
    """Counts the failure and records what it means. False if a result has arrived by another way meanwhile."""
    step, error = action.step, attempt.error
    assert error is not None
    failures = step.attempt

    def write() -> Effect:
        effect = Effect.objects.get(id=action.key)
        step.remember(failures=failures - 1)
        retries.count_failure(step, error, attempt.took)
        if status == Status.UNKNOWN:
            why = f"The call ended with {describe(error)}"
            refused = effect.refused or isinstance(error, DoNotRetry)
            _mark_unknown(step.session, action.tool, effect, why, refused=refused)
        elif effect.status == Status.SENDING:
            ledger.change(effect, Status.PROPOSED, why=describe(error))
        return effect

    action.effect = step.journal.transaction(write)
    return action.effect.status == status


def _mark_unknown(session: Session, tool: ToolDefinition | None, effect: Effect, why: str, **fields: Any) -> None:
    effect.refresh_from_db()
    if effect.status == Status.SENDING and effect.quiet_at:
        # The call may have been sending right up to now.
        quiet_at = max(effect.quiet_at, session.journal.now + (tool.settle_time if tool else timedelta(0)))
        ledger.change(effect, Status.UNKNOWN, why=why, note=clean(why), quiet_at=quiet_at, **fields)


def settle(
    session: Session, tool: ToolDefinition | None, effect: Effect, arguments: Arguments, *, resending: bool = True
) -> bool:
    """Updates `effect`. False if its call must wait, for which a wait is then open."""
    if effect.status != Status.UNKNOWN:
        return True
    # Read before the look-up: only one that starts after the quiet time can prove absence.
    started = session.journal.read(clock.now)
    if resending and tool and may_resend(tool, effect, started):
        # A resend has failed too, perhaps with the failure that the receiver stored the first time.
        if tool.lookup and tool.idempotent_for and effect.attempt > 1 and not effect.lookups:
            _adopt_if_found(session, effect, *_look_up(session, tool, effect, arguments))
        return True
    answer, finding = _look_up(session, tool, effect, arguments) if tool and tool.lookup else (None, "")
    wait = session.journal.transaction(lambda: _conclude(session, tool, effect, started, answer, finding))
    if wait:
        session.waits[effect.step_key] = wait
    return wait is None


def _adopt_if_found(session: Session, effect: Effect, answer: Any, finding: str) -> None:
    def write() -> None:
        Effect.objects.filter(id=effect.id).update(lookups=1)
        effect.refresh_from_db()
        session.forget_timeout(_lookup_key(effect))
        ledger.log(effect, "effect.lookup", finding=finding, conclusive=finding == "found")
        if effect.status == Status.UNKNOWN and finding == "found":
            ledger.finish(effect, answer, "lookup")

    session.journal.transaction(write)


def tool_call(tool: ToolDefinition, effect: Effect, arguments: Arguments) -> ToolCall:
    assert effect.sent_at is not None
    return ToolCall(effect.key, tool.parameters.with_defaults(arguments), effect.sent_at)


def _look_up(session: Session, tool: ToolDefinition, effect: Effect, arguments: Arguments) -> tuple[Any, str]:
    """An outcome's fields, ABSENT or None, and the same in words."""
    key, lookup = _lookup_key(effect), tool.lookup
    assert lookup is not None
    if key in session.run.timed_out_calls:
        return None, "it timed out"

    def work() -> tuple[Any, str]:
        call = tool_call(tool, effect, arguments)
        # It may search by the key of the request, which is not the call's if an earlier request had that.
        calls = [restoring.for_lookup(effect, replace(call, key=one)) for one in keys.leading(effect.key, effect.keys)]
        with tool.masking_errors(arguments):
            found = next((one for one in map(lookup, calls) if one is not ABSENT), ABSENT)
        # A search for this call's key says nothing about a call that had another.
        went_by_key = any(getattr(one, "key_was_read", False) for one in calls)
        return (None, "") if found is ABSENT and went_by_key else _judge(tool, found)

    try:
        return session.consult(key, f"the look-up of {effect.step_key}", timeout_of(tool), work)
    except PASS_THROUGH:
        raise
    except BaseException as error:
        return None, f"it raised {describe(error)}"


def _judge(tool: ToolDefinition, found: Any) -> tuple[Any, str]:
    """A search that found nothing may give False, [] or a QuerySet. Adopting that would lose the action."""
    if found is None or found is ABSENT:
        return found, "absent" if found is ABSENT else "it returned None"
    if tool.returns is NoneType and found is True:
        found = None
    try:
        steps.stored(tool, found)
    except steps.BadResult as error:
        return None, f"its answer is not ABSENT, and {error}"
    if tool.returns is Any and not found:
        return None, f"it returned {found!r}, which is neither ABSENT nor surely a result"
    return ledger.outcome_of(tool, found), "found"


def _lookup_key(effect: Effect) -> str:
    return f"{effect.step_key} lookup"


def _conclude(
    session: Session, tool: ToolDefinition | None, effect: Effect, started: datetime, answer: Any, finding: str
) -> Wait | None:
    effect.refresh_from_db()
    if effect.status != Status.UNKNOWN or effect.quiet_at is None:
        return None
    quiet, now = started >= effect.quiet_at, session.journal.now
    if finding:
        session.forget_timeout(_lookup_key(effect))
        ledger.log(effect, "effect.lookup", finding=finding, conclusive=quiet or finding == "found")
    if answer is ABSENT and quiet:
        ledger.change(effect, Status.PROPOSED, why="a look-up proved that it had not happened", note="")
        return None
    if answer is not None and answer is not ABSENT:
        ledger.finish(effect, answer, "lookup")
        return None
    rows = Effect.objects.filter(id=effect.id)
    if not quiet:
        rows.update(lookups=effect.lookups + 1)
        soon = now + timedelta(seconds=2 ** min(effect.lookups, 8))
        return _wait(effect, min(soon, effect.quiet_at) if finding else effect.quiet_at)
    policy, fruitless = policies.retry_or_built_in(tool.retry if tool else None), effect.fruitless_lookups + 1
    if finding and fruitless < policy.max_attempts:
        rows.update(fruitless_lookups=fruitless)
        return _wait(effect, now + policy.jittered_delay_after(fruitless))
    rows.update(fruitless_lookups=0)
    cause = f"Its look-up proved nothing ({finding})." if finding else "Nothing that it declares can settle that."
    if not finding and session.run.stop and tool and may_resend(tool, effect, now):
        cause = "A run that is stopping sends nothing again to find out."
    detail = (
        f"Whether {effect.step_key} took effect is unknown. {effect.note.rstrip('.')}. {cause} An operator must "
        f"check the receiver, then: {effect.resolve_command}."
    )
    return waits.add(session.run.id, effect.step_key, Reason.EFFECT_UNKNOWN, detail, topic=effect.key)


def _wait(effect: Effect, until: datetime) -> Wait:
    assert effect.run_id is not None
    detail = (
        f"Whether {effect.step_key} took effect is not known yet. {effect.note.rstrip('.')}. "
        f"The run looks at it again by itself at {clock.in_words(until)}."
    )
    return waits.add(effect.run_id, effect.step_key, Reason.SETTLING, detail, topic=effect.key, due_at=until)
