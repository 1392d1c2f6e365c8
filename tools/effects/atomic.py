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


def perform(action: Action) -> Any:
    call, tool, started = action.call, action.tool, time.monotonic()
    error: BaseException | None = retries.timeout_of(call, action.timeout)
    if error is None:
        # Asked again at the commit. By then the function has run, and its cost is charged.
        if call.journal.read(Hold.objects.exists):
            holding.wait_or_hand_back(call)
        try:
            with call.journal.shared_transaction(action.timeout) as commit_with:
                with call.session.inside(call.key, action.place(), action.timeout):
                    call.reach(Point.IN_CALL)
                    value = action.invoke()
                    call.reach(Point.AFTER_CALL)
                    steps.checked(tool, value)
                    outcome = ledger.outcome_of(tool, value)
                commit_with(lambda: _record(action, outcome, time.monotonic() - started))
        except _HeldBack:
            holding.wait_or_hand_back(call)
        except PASS_THROUGH:
            raise
        except BaseException as failure:
            error = failure
        else:
            return call.conclude(tool.returns)
    if isinstance(error, steps.VerificationFailed):
        call.wait(
            Reason.VERIFICATION,
            f"The result of {call} did not pass verify=, so its write was rolled back. "
            "An operator can resume to try again.",
        )
    return steps.after_failure(call, tool, error, time.monotonic() - started)


def _record(action: Action, outcome: dict[str, Any], took: float) -> None:
    call = action.call
    if (call.journal.called_off and not action.undoes) or Hold.objects.exists():
        raise _HeldBack
    now = call.journal.now
    effect = Effect.objects.filter(id=action.key).first() or action.add_effect(Effect.Status.PROPOSED)
    arguments = blobs.pack(call.session.run.id, action.encoded_arguments())
    ledger.finish(
        effect, outcome, "", arguments=arguments, attempt=call.attempt, first_sent_at=now, sent_at=now, quiet_at=now
    )
    call.finish(outcome["result"], took=took)
