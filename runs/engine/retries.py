"""What follows a failed attempt, as the retry policy says."""

import traceback
from datetime import timedelta
from typing import Any, NoReturn

from waypost.runs.durations import in_words
from waypost.runs.engine.call import Call
from waypost.runs.errors import OutcomeUnknown, Refused, Retry, describe
from waypost.runs.models import Reason, RetryPolicy
from waypost.runs.state import policies
from waypost.runs.text import clean, sentence


class AttemptTimedOut(TimeoutError):
    """The attempt outlived its timeout, and was ended from outside."""


def timeout_of(call: Call, timeout: timedelta) -> AttemptTimedOut | None:
    """The failure of the previous attempt, if the worker had to end it."""
    if call.key in call.session.run.timed_out_calls:
        return AttemptTimedOut(f"no result within its timeout of {in_words(timeout)}")
    return None


def policy_for(call: Call, name: str | None) -> RetryPolicy:
    try:
        return call.journal.read(lambda: policies.named(RetryPolicy, name))
    except Refused as error:
        call.wait(Reason.ERROR, f"{call} failed, and cannot be retried. {error} Then an operator can resume.")


def count_failure(call: Call, error: BaseException, took: float = 0) -> None:
    """Records the failure. Safe inside a journal transaction that is run again."""
    failures = call.attempt

    def write() -> None:
        call.open(took=took)
        call.rows().update(failures=failures, last_error=clean(describe(error)))
        call.session.forget_timeout(call.key)
        call.log(
            "attempt.timed_out" if isinstance(error, AttemptTimedOut) else "attempt.failed",
            attempt=failures,
            error=describe(error),
            seconds=round(took, 3),
            traceback=frames_of(error),
        )

    call.journal.transaction(write)
    call.remember(failures=failures)


def frames_of(error: BaseException) -> str:
    return "".join(traceback.format_tb(error.__traceback__)[-8:])


def failures_in_round(call: Call) -> int:
    return call.record.failures - call.record.failures_forgiven if call.record else 0


def is_spent(call: Call, policy: RetryPolicy, error: BaseException) -> bool:
    return failures_in_round(call) >= policy.max_attempts or not (isinstance(error, Retry) or policy.covers(error))


def back_off_unless_spent(call: Call, policy: RetryPolicy, error: BaseException) -> None:
    """Suspends the branch until the next attempt. Returns only if the policy allows none."""
    failures = failures_in_round(call)
    if is_spent(call, policy, error):
        return
    asked = error.after if isinstance(error, Retry | OutcomeUnknown) else None
    delay = policy.jittered_delay_after(failures) if asked is None else asked
    call.wait(
        Reason.RETRY,
        f"Attempt {failures} of {policy.max_attempts} at {call} failed ({describe(error)}). "
        f"It is tried again by itself after {in_words(delay)}.",
        due_at=call.journal.now + delay,
    )


def block(call: Call, error: BaseException, advice: str = "", **data: Any) -> NoReturn:
    failures = failures_in_round(call)
    call.wait(
        Reason.RETRIES_EXHAUSTED,
        f"{call} failed {'once' if failures == 1 else f'{failures} times'}, last with {sentence(describe(error))} "
        f"An operator can resume it for another round of attempts{advice}.",
        **data,
    )
