"""What follows a failed attempt, as the retry policy says."""

import traceback
from datetime import timedelta
from itertools import dropwhile
from typing import Any, NoReturn

from waypost.runs import blame
from waypost.runs.declarations.definitions import StepDefinition
from waypost.runs.durations import in_words
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.errors import OutcomeUnknown, Refused, Retry, describe
from waypost.runs.models import Reason, RetryPolicy
from waypost.runs.state import policies
from waypost.runs.text import clean, sentence


class AttemptTimedOut(TimeoutError):
    """The attempt outlived its timeout, and was ended from outside."""


def timeout_of(step: LiveStep, timeout: timedelta, declared: StepDefinition | None = None) -> AttemptTimedOut | None:
    """The failure of the previous attempt, if the worker had to end it."""
    if step.key not in step.session.run.timed_out_calls:
        return None
    if declared and declared.idle_timeout:
        total = f", or no result within its timeout of {in_words(declared.timeout)}" if declared.timeout else ""
        return AttemptTimedOut(f"no progress within its idle timeout of {in_words(declared.idle_timeout)}{total}")
    return AttemptTimedOut(f"no result within its timeout of {in_words(timeout)}")


def policy_for(step: LiveStep, name: str | None) -> RetryPolicy:
    try:
        return step.journal.read(lambda: policies.named(RetryPolicy, name))
    except Refused as error:
        step.wait(Reason.ERROR, f"{step} failed, and cannot be retried. {error} Then an operator can resume.")


def count_failure(step: LiveStep, error: BaseException, took: float = 0) -> None:
    """Records the failure. Safe inside a journal transaction that is run again."""
    failures = step.attempt

    def write() -> None:
        step.open(took=took)
        step.rows().update(failures=failures, last_error=clean(describe(error)))
        step.session.forget_timeout(step.key)
        step.log(
            "attempt.timed_out" if isinstance(error, AttemptTimedOut) else "attempt.failed",
            attempt=failures,
            error=describe(error),
            seconds=round(took, 3),
            traceback=frames_of(error),
        )

    step.journal.transaction(write)
    step.remember(failures=failures)


def frames_of(error: BaseException) -> str:
    """From the author's own code on. Of a long one, the start has their line and the end has the cause."""
    frames = traceback.extract_tb(error.__traceback__)
    own = list(dropwhile(lambda one: blame.is_ours(one.filename) or one.filename.startswith(blame.LIBRARIES), frames))
    return "".join(traceback.format_list(own[:-8][:4] + (own or frames)[-8:]))


def failures_in_round(step: LiveStep) -> int:
    return step.saved.failures - step.saved.failures_forgiven if step.saved else 0


def is_spent(step: LiveStep, policy: RetryPolicy, error: BaseException) -> bool:
    return failures_in_round(step) >= policy.max_attempts or not (isinstance(error, Retry) or policy.covers(error))


def back_off_unless_spent(step: LiveStep, policy: RetryPolicy, error: BaseException) -> None:
    """Suspends the branch until the next attempt. Returns only if the policy allows none."""
    failures = failures_in_round(step)
    if is_spent(step, policy, error):
        return
    asked = error.after if isinstance(error, Retry | OutcomeUnknown) else None
    delay = policy.jittered_delay_after(failures) if asked is None else asked
    step.wait(
        Reason.RETRY,
        f"Attempt {failures} of {policy.max_attempts} at {step} failed ({describe(error)}). "
        f"It is tried again by itself after {in_words(delay)}.",
        due_at=step.journal.now + delay,
    )


def block(step: LiveStep, error: BaseException, advice: str = "", **data: Any) -> NoReturn:
    failures = failures_in_round(step)
    step.wait(
        Reason.RETRIES_EXHAUSTED,
        f"{step} failed {'once' if failures == 1 else f'{failures} times'}, last with {sentence(describe(error))} "
        f"An operator can resume it for another round of attempts{advice}.",
        **data,
    )
