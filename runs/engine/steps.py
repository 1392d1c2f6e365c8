"""Runs work that is safe to repeat. An attempt finishes its step or suspends, and the caller concludes it."""

import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from waypost.runs import awaiting, codec, context
from waypost.runs.declarations.definitions import Definition, StepDefinition, definition_of
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.declarations.secrets import MaskingErrors
from waypost.runs.engine import coroutines, divergence, retries, workspace
from waypost.runs.engine.faults import Point
from waypost.runs.engine.idling import IdleTimeout
from waypost.runs.engine.interrupts import PASS_THROUGH, Cancelled
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import FALLBACK_SCOPE, Scope
from waypost.runs.engine.step_stream import StepStream
from waypost.runs.errors import DoNotRetry, Fail, Rejected, Skip, StepFailed, TimedOut, UsageError, describe, message_of
from waypost.runs.guard.writes import ASKED_MODEL, forbidden
from waypost.runs.models import Reason, RetryPolicy
from waypost.runs.state import seam

FALLING_BACK = "falling back"
UNVERIFIED = "unverified"
PASSED_OVER = "passed over"


class VerificationFailed(ValueError):
    pass


class BadResult(Exception):
    """The function returned something that only a change of code can put right."""


def call_step(scope: Scope, definition: StepDefinition, arguments: Arguments) -> Any:
    key = scope.next_key(definition.name)
    # Nearly all of a long replay. `LiveStep` gives the same answer at twice the cost, and explains whatever differs.
    saved = scope.session.saved.get(key)
    if saved and saved.is_plain_step and not definition.versions and not scope.session.dry_run and not scope.call:
        try:
            if saved.fingerprint == codec.fingerprint(arguments):
                scope.unvisited.discard(key)
                return codec.decode(saved.output, definition.returns)
        except (codec.Unstorable, codec.Mismatch):
            pass
    step = LiveStep(
        scope, definition.kind, definition.name, arguments, versions=definition.versions, key=key, secret=scope.secret
    )
    if step.finished:
        return step.outcome(definition.returns)
    step.go_live(definition.retry)
    perform(step, definition, definition.time_allowed(scope.session.step_timeout))
    return step.conclude(definition.returns)


def perform(
    step: LiveStep, definition: StepDefinition, timeout: timedelta, work: Callable[[], Any] | None = None, key: str = ""
) -> None:
    """One attempt at a live call, and whatever follows from it. `work` stands in for the step's function."""
    if is_falling_back(step):
        return fall_back(step, definition)
    writes = None if work else seam.above.step_writes(step, definition)
    if writes and step.saved and writes.settle_earlier():
        return
    if writes and step.session.run.first_id and writes.authorise():
        return
    started = time.monotonic()
    error: BaseException | None = retries.timeout_of(step, timeout, definition)
    if error is None:
        place = context.InCall(step.session, str(step), step.attempt, key, on_write=writes.on_write if writes else None)
        place.cancelled = step.scope.call.cancelled if step.scope.call else None
        place.stream = StepStream(step)
        work = work or partial(_call_function, step, definition)
        with workspace.turn(step, definition) as place.workspace:
            started, place.idle = time.monotonic(), IdleTimeout.of(definition)
            try:
                with step.session.inside(step.key, place, timeout), MaskingErrors(step.arguments, step.secret):
                    step.reach(Point.IN_CALL)
                    value = context.apart(work)
                    step.reach(Point.AFTER_CALL)
                    # A step that wrote is never tried again for a bad result.
                    output = None if writes and writes.close() else checked(definition, value)
                if place.workspace:
                    place.workspace.save(output)
            except Cancelled as cancelled:
                took = time.monotonic() - started
                if not (writes and writes.after_failure(cancelled, took)):
                    retries.count_failure(step, cancelled, took)
                raise
            except PASS_THROUGH:
                raise
            except BaseException as failure:
                error = failure
            else:
                if ASKED_MODEL in place.memo:
                    step.context[ASKED_MODEL] = True
                if writes:
                    writes.after_return(value)
                if output is not None:
                    step.finish(output, took=time.monotonic() - started)
                return
    if writes and writes.after_failure(error, time.monotonic() - started):
        return
    if isinstance(error, awaiting.Interrupted):
        step.scope.suspend()
    after_failure(step, definition, error, time.monotonic() - started)


def _call_function(step: LiveStep, definition: StepDefinition) -> Any:
    return definition.parameters.call(definition.function, workspace.arguments_for(step, definition, step.arguments))


def stored(definition: StepDefinition, value: Any) -> tuple[bytes, Any]:
    """The value as it is stored, and as it comes back."""
    try:
        output = codec.pinned(codec.encode(value), definition.returns)
        return output, codec.decode(output, definition.returns)
    except codec.Unstorable as error:
        raise BadResult(f"its result cannot be stored: {error}") from None
    except codec.Unrestorable as error:
        raise BadResult(f"its result cannot be restored ({error})") from None
    except codec.Mismatch as error:
        raise BadResult(f"its result does not fit its annotation ({error})") from None


def checked(definition: StepDefinition, value: Any) -> bytes:
    output, restored = stored(definition, value)
    if definition.verify and not definition.verify(restored):
        raise VerificationFailed("the result did not pass verify=")
    return output


def after_failure(step: LiveStep, definition: StepDefinition, error: BaseException, took: float = 0) -> None:
    """For an attempt that is known to have done nothing outside."""
    if isinstance(error, Skip | Fail):
        step.fail((Skip if isinstance(error, Skip) else Fail)(message_of(error)), took=took)
        return
    retries.count_failure(step, error, took)
    return retry_or_give_up(step, definition, error)


def retry_or_give_up(step: LiveStep, definition: StepDefinition, error: BaseException) -> None:
    if isinstance(error, UsageError | BadResult):
        step.wait(Reason.ERROR, f"{step} cannot work as written: {str(error).rstrip('.')}. Fix the code, then resume.")
    if isinstance(error, DoNotRetry):
        return _raise_in_agent(step, definition, error)
    retries.back_off_unless_spent(step, retries.policy_for(step, definition.retry), error)
    return out_of_attempts(step, definition, error)


def out_of_attempts(step: LiveStep, definition: StepDefinition, error: BaseException) -> None:
    return fall_back(step, definition) if definition.fallback else _give_up(step, definition, error)


def is_falling_back(step: LiveStep) -> bool:
    """A fallback that was interrupted is taken up again, and the step's own function is left alone."""
    return step.saved is not None and FALLING_BACK in step.saved.marks


def fall_back(step: LiveStep, definition: StepDefinition) -> None:
    if definition.fallback is None:
        detail = f"The fallback of {step} had begun, and is gone. A developer must restore it; then resume."
        step.wait(Reason.CODE_CHANGED, detail)
    timeout = definition.time_allowed(step.session.step_timeout)
    error: BaseException | None = retries.timeout_of(step, timeout, definition)
    if error is None:
        step.mark(FALLING_BACK)
        with workspace.turn_of_fallback(step, definition) as turn:
            try:
                with MaskingErrors(step.arguments, step.secret):
                    output = _run_fallback(step, definition, timeout)
                if turn:
                    turn.save(output)
            except PASS_THROUGH:
                raise
            except (TimedOut, Rejected) as final:
                # It may have gone out, or a person said no. The step's own function must not follow either.
                step.fail(final, via="fallback")
                return
            except BaseException as failure:
                error = failure
            else:
                step.finish(output, via="fallback")
                return
    retries.count_failure(step, error)
    step.mark(FALLING_BACK, present=False)
    return _give_up(step, definition, error)


def _run_fallback(step: LiveStep, definition: StepDefinition, timeout: timedelta) -> bytes:
    fallback = definition.fallback
    assert fallback is not None
    if (durable := definition_of(fallback)) is None:
        on_write = forbidden(
            "a plain function would be repeated after a crash. "
            "Declare it with @tool, or with @step(read_only=True) if it only reads",
            reads_over_http=definition.read_only,
        )
        place = context.InCall(step.session, f"the fallback of {step}", on_write=on_write, workspace=step.turn)
        place.idle, place.stream = IdleTimeout.of(definition), StepStream(step)
        with step.session.inside(step.key, place, timeout):
            arguments = workspace.arguments_for(step, definition, step.arguments)
            return checked(definition, context.apart(definition.parameters.call, fallback, arguments))
    # A durable fallback, such as a second provider's tool, is journaled in a scope of its own.
    inner = Scope(step.session, step.key + FALLBACK_SCOPE, step.scope)
    inner.unvisited = divergence.to_visit(step.session, inner.prefix)
    inner.secret = _secret_parameters(step, definition, durable)
    value = inner.run(lambda: definition.parameters.call(fallback, step.arguments, coroutines.run))
    return _checked_after_acting(step, definition, value) if durable.may_write else checked(definition, value)


def _secret_parameters(step: LiveStep, definition: StepDefinition, fallback: Definition) -> tuple[str, ...]:
    """A fallback takes the same arguments, whatever it names them."""
    if not step.secret:
        return ()
    hidden, arguments = object(), definition.parameters.with_defaults(step.arguments)
    marked = arguments | {name: (hidden,) for name in step.secret if name in arguments}
    try:
        bound = definition.parameters.call(lambda *args, **named: fallback.parameters.bind(args, named), marked)
    except TypeError:
        return ()  # The call itself says so.
    return tuple(name for name, value in bound.items() if _holds(value, hidden))


def _holds(value: Any, mark: object) -> bool:
    return value is mark or (type(value) is tuple and any(_holds(item, mark) for item in value))


def _checked_after_acting(step: LiveStep, definition: StepDefinition, value: Any) -> bytes:
    """A bad result is no failure here: another round of attempts would repeat what the fallback has done."""
    happened = f"The fallback of {step} took effect, and neither will be called again."
    try:
        return stored(definition, value)[0] if UNVERIFIED in step.remember().marks else checked(definition, value)
    except BadResult as error:
        step.wait(Reason.ERROR, f"{happened} But {error}. A developer can fix that; then an operator can resume.")
    except Exception as error:
        advice = "An operator can check the receiver, then go on with it: `resume --accept`."
        detail = f"{happened} Its result could not be verified ({describe(error)}). {advice}"
        step.wait(Reason.VERIFICATION, detail, changes=[(step.key, UNVERIFIED)])


def _give_up(step: LiveStep, definition: StepDefinition, error: BaseException) -> None:
    if retries.policy_for(step, definition.retry).when_exhausted == RetryPolicy.Then.RAISE:
        return _raise_in_agent(step, definition, error)
    if isinstance(error, VerificationFailed):
        step.wait(
            Reason.VERIFICATION, f"The result of {step} did not pass verify=. An operator can resume to try again."
        )
    if step.may_be_passed_over:
        retries.block(step, error, ", or go on without it: `resume --accept`", changes=[(step.key, PASSED_OVER)])
    retries.block(step, error)


def _raise_in_agent(step: LiveStep, definition: StepDefinition, error: BaseException) -> None:
    message = (isinstance(error, DoNotRetry) and message_of(error)) or f"{definition.name} failed: {describe(error)}"
    step.fail(StepFailed(message, step=step.key, error_type=describe(error).partition(":")[0]))
