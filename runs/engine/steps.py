"""Runs work that is safe to repeat."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from waypost.runs import codec, conf, context
from waypost.runs.declarations.definitions import StepDefinition, definition_of
from waypost.runs.declarations.parameters import Arguments, copied
from waypost.runs.engine import divergence, retries
from waypost.runs.engine.call import Call
from waypost.runs.engine.faults import Point
from waypost.runs.engine.interrupts import PASS_THROUGH
from waypost.runs.engine.scope import FALLBACK_SCOPE, Scope
from waypost.runs.errors import DoNotRetry, Fail, Rejected, Skip, StepFailed, TimedOut, UsageError, describe
from waypost.runs.models import Reason, RetryPolicy

FALLING_BACK = "falling back"
UNVERIFIED = "unverified"
PASSED_OVER = "passed over"


class VerificationFailed(ValueError):
    pass


class BadResult(Exception):
    """The function returned something that only a change of code can put right."""


def call_step(scope: Scope, step: StepDefinition, arguments: Arguments) -> Any:
    key = scope.next_key(step.name)
    # Nearly all of a long replay. `Call` gives the same answer at twice the cost, and explains whatever differs.
    record = scope.session.records.get(key)
    if record and record.is_plain_step and not step.versions and not scope.session.rehearsal:
        try:
            if record.fingerprint == codec.fingerprint(arguments):
                scope.unvisited.discard(key)
                return codec.decode(record.output, step.returns)
        except (codec.Unstorable, codec.Mismatch):
            pass
    call = Call(scope, step.kind, step.name, arguments, versions=step.versions, key=key)
    if call.finished:
        return call.outcome(step.returns)
    call.go_live(step.retry)
    return perform(call, step, step.timeout or conf.step_timeout())


def perform(
    call: Call, step: StepDefinition, timeout: timedelta, work: Callable[[], Any] | None = None, key: str = ""
) -> Any:
    """One attempt at a live call, and whatever follows from it. `work` stands in for the step's function."""
    if is_falling_back(call):
        return fall_back(call, step)
    started = time.monotonic()
    error: BaseException | None = retries.timeout_of(call, timeout)
    if error is None:
        try:
            with call.session.inside(call.key, context.InCall(call.session, str(call), call.attempt, key), timeout):
                call.reach(Point.IN_CALL)
                value = work() if work else step.parameters.call(step.function, copied(call.arguments))
                call.reach(Point.AFTER_CALL)
                output = checked(step, value)
        except PASS_THROUGH:
            raise
        except BaseException as failure:
            error = failure
        else:
            call.finish(output, took=time.monotonic() - started)
            return call.conclude(step.returns)
    return after_failure(call, step, error, time.monotonic() - started)


def stored(step: StepDefinition, value: Any) -> tuple[bytes, Any]:
    """The value as it is stored, and as it comes back."""
    try:
        output = codec.pinned(codec.encode(value), step.returns)
        return output, codec.decode(output, step.returns)
    except codec.Unstorable as error:
        raise BadResult(f"its result cannot be stored: {error}") from None
    except codec.Mismatch as error:
        raise BadResult(f"its result does not fit its annotation ({error})") from None


def checked(step: StepDefinition, value: Any) -> bytes:
    output, restored = stored(step, value)
    if step.verify and not step.verify(restored):
        raise VerificationFailed("the result did not pass verify=")
    return output


def after_failure(call: Call, step: StepDefinition, error: BaseException, took: float = 0) -> Any:
    """For an attempt that is known to have done nothing outside."""
    if isinstance(error, Skip | Fail):
        call.fail(Skip(str(error)) if isinstance(error, Skip) else Fail(str(error)), took=took)
        return call.conclude()
    retries.count_failure(call, error, took)
    return retry_or_give_up(call, step, error)


def retry_or_give_up(call: Call, step: StepDefinition, error: BaseException) -> Any:
    if isinstance(error, UsageError | BadResult):
        call.wait(Reason.ERROR, f"{call} cannot work as written: {str(error).rstrip('.')}. Fix the code, then resume.")
    if isinstance(error, DoNotRetry):
        return _raise_in_agent(call, step, error)
    retries.back_off_unless_spent(call, retries.policy_for(call, step.retry), error)
    return out_of_attempts(call, step, error)


def out_of_attempts(call: Call, step: StepDefinition, error: BaseException) -> Any:
    return fall_back(call, step) if step.fallback else _give_up(call, step, error)


def is_falling_back(call: Call) -> bool:
    """A fallback that was interrupted is taken up again, and the step's own function is left alone."""
    return call.record is not None and FALLING_BACK in call.record.marks


def fall_back(call: Call, step: StepDefinition) -> Any:
    if step.fallback is None:
        detail = f"The fallback of {call} had begun, and is gone. A developer must restore it; then resume."
        call.wait(Reason.CODE_CHANGED, detail)
    timeout = step.timeout or conf.step_timeout()
    error: BaseException | None = retries.timeout_of(call, timeout)
    if error is None:
        call.mark(FALLING_BACK)
        try:
            output = _run_fallback(call, step, timeout)
        except PASS_THROUGH:
            raise
        except (TimedOut, Rejected) as final:
            # It may have gone out, or a person said no. The step's own function must not follow either.
            call.fail(final, via="fallback")
            return call.conclude()
        except BaseException as failure:
            error = failure
        else:
            call.finish(output, via="fallback")
            return call.conclude(step.returns)
    retries.count_failure(call, error)
    call.mark(FALLING_BACK, present=False)
    return _give_up(call, step, error)


def _run_fallback(call: Call, step: StepDefinition, timeout: timedelta) -> bytes:
    fallback = step.fallback
    assert fallback is not None
    if (durable := definition_of(fallback)) is None:
        with call.session.inside(call.key, context.InCall(call.session, f"the fallback of {call}"), timeout):
            return checked(step, step.parameters.call(fallback, copied(call.arguments)))
    # A durable fallback, such as a second provider's tool, is journaled in a scope of its own.
    inner = Scope(call.session, call.key + FALLBACK_SCOPE, call.scope)
    inner.unvisited = divergence.to_visit(call.session, inner.prefix)
    value = inner.run(lambda: step.parameters.call(fallback, call.arguments))
    return _checked_after_acting(call, step, value) if durable.may_write else checked(step, value)


def _checked_after_acting(call: Call, step: StepDefinition, value: Any) -> bytes:
    """A bad result is no failure here: another round of attempts would repeat what the fallback has done."""
    happened = f"The fallback of {call} took effect, and neither will be called again."
    try:
        return stored(step, value)[0] if UNVERIFIED in call.remember().marks else checked(step, value)
    except BadResult as error:
        call.wait(Reason.ERROR, f"{happened} But {error}. A developer can fix that; then an operator can resume.")
    except Exception as error:
        advice = "An operator can check the receiver, then go on with it: `resume --accept`."
        detail = f"{happened} Its result could not be verified ({describe(error)}). {advice}"
        call.wait(Reason.VERIFICATION, detail, changes=[(call.key, UNVERIFIED)])


def _give_up(call: Call, step: StepDefinition, error: BaseException) -> Any:
    if retries.policy_for(call, step.retry).when_exhausted == RetryPolicy.Then.RAISE:
        return _raise_in_agent(call, step, error)
    if isinstance(error, VerificationFailed):
        call.wait(
            Reason.VERIFICATION, f"The result of {call} did not pass verify=. An operator can resume to try again."
        )
    if call.may_be_passed_over:
        retries.block(call, error, ", or go on without it: `resume --accept`", changes=[(call.key, PASSED_OVER)])
    retries.block(call, error)


def _raise_in_agent(call: Call, step: StepDefinition, error: BaseException) -> Any:
    message = str(error) if isinstance(error, DoNotRetry) and str(error) else f"{step.name} failed: {describe(error)}"
    call.fail(StepFailed(message, step=call.key, error_type=describe(error).partition(":")[0]))
    return call.conclude()
