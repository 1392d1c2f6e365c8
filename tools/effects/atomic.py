"""A tool that writes to our own database does so in the transaction of its checkpoint, so no outcome is unknown."""

import time
from typing import Any

from waypost.runs.engine import retries, steps
from waypost.runs.engine.faults import Point
from waypost.runs.engine.interrupts import PASS_THROUGH, Interrupt
from waypost.runs.models import Reason
from waypost.runs.state import blobs
from waypost.tools.effects import holding, ledger
from waypost.tools.effects.action import Action
from waypost.tools.models import Effect, Hold


class _HeldBack(Interrupt):
    pass


class _RolledBack(Exception):
    """Carries the tool's error out of the transaction, which would assign to it though it may be frozen."""


def perform(action: Action) -> None:
    step, tool, started = action.step, action.tool, time.monotonic()
    error: BaseException | None = retries.timeout_of(step, action.timeout)
    if error is None:
        # Asked again at the commit. By then the function has run, and its cost is charged.
        if step.journal.read(Hold.objects.exists):
            holding.wait_or_hand_back(step)
        try:
            with step.journal.shared_transaction(action.timeout) as commit_with:
                outcome = _call(action)
                commit_with(lambda: _record(action, outcome, time.monotonic() - started))
        except _HeldBack:
            holding.wait_or_hand_back(step)
        except _RolledBack as carrier:
            error = carrier.args[0]
        except PASS_THROUGH:
            raise
        except BaseException as failure:
            error = failure
        else:
            return
    if isinstance(error, steps.VerificationFailed):
        step.wait(
            Reason.VERIFICATION,
            f"The result of {step} did not pass verify=, so its write was rolled back. "
            "An operator can resume to try again.",
        )
    return steps.after_failure(step, tool, error, time.monotonic() - started)


def _call(action: Action) -> dict[str, Any]:
    step = action.step
    try:
        with step.session.inside(step.key, action.place(), action.timeout):
            step.reach(Point.IN_CALL)
            value = action.invoke()
            step.reach(Point.AFTER_CALL)
            steps.checked(action.tool, value)
            return ledger.outcome_of(action.tool, value)
    except Exception as error:
        raise _RolledBack(error) from error


def _record(action: Action, outcome: dict[str, Any], took: float) -> None:
    step = action.step
    if (step.journal.called_off and not action.undoes) or Hold.objects.exists():
        raise _HeldBack
    now = step.journal.now
    effect = Effect.objects.filter(id=action.key).first() or action.add_effect(Effect.Status.PROPOSED)
    arguments = blobs.pack(step.session.run.id, action.encoded_arguments())
    ledger.finish(
        effect, outcome, "", arguments=arguments, attempt=step.attempt, first_sent_at=now, sent_at=now, quiet_at=now
    )
    step.finish(outcome["result"], took=took)
