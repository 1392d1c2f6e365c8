"""A tool call from start to end. `STAGES` is its table of contents."""

from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Any

from waypost.approvals import gate
from waypost.runs.declarations.definitions import StepDefinition
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.engine import grants, retries, steps, workspace
from waypost.runs.engine.interrupts import Interrupt
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.errors import DoNotRetry, EarlierFailure, Retry, UsageError, describe
from waypost.tools.definitions import ToolDefinition
from waypost.tools.effects import (
    approval,
    atomic,
    delivery,
    ledger,
    observing,
    once,
    restoring,
    sending,
    settling,
)
from waypost.tools.effects.action import Action
from waypost.tools.models import Effect
from waypost.tools.values import Pending

Status = Effect.Status

# The policy allows no further attempt, but the last one's outcome had to be settled first.
SPENT = "out of attempts"


def call_tool(
    scope: Scope,
    tool: ToolDefinition,
    arguments: Arguments,
    given: Mapping[str, Any] | None = None,
    vet: Callable[[Action], None] | None = None,
) -> Any:
    if scope.secret:
        tool = tool.with_secret(scope.secret)
    step = LiveStep(scope, tool.kind, tool.name, arguments, versions=tool.versions, secret=tool.secret, given=given)
    if tool.secret:
        step.note_secrets(tool.parameters.with_defaults(arguments))
    if step.finished:
        if scope.session.run.rehearsal:
            observing.note_if_unasked(Action(step, tool, arguments))
        return step.outcome(delivery.annotation(step, tool))
    grants.require(scope.session, tool.name)
    tool.require_findable_options()
    step.require_earlier_actions_visited()
    step.go_live(tool.retry)
    tool = tool.in_force(scope.session, step.key)
    action = Action(step, tool, arguments, vet=vet)
    if scope.session.run.observe and (not tool.read_only or approval.needs(action)):
        return observing.simulate(action)
    return carry_out(action)


def call_for_model(scope: Scope, offered: StepDefinition, arguments: Arguments, given: Mapping[str, Any] | None) -> Any:
    if isinstance(offered, ToolDefinition):
        return call_tool(scope, offered, arguments, given)
    return steps.call_step(scope, offered, arguments)


def carry_out(action: Action) -> Any:
    """Each stage does its part if the call needs it. One finishes the step or suspends, or else all start over."""
    if action.tool.sends_files:
        workspace.fix(action.step)
    stages = cycle(STAGES)
    while not action.step.finished:
        next(stages)(action)
    return action.step.conclude(action.tool.returns)


def _settle_earlier_attempt(action: Action) -> None:
    step, tool = action.step, action.tool
    if step.saved or tool.once:
        step.on_finish = action.let_go
    if not step.saved or not (effect := action.reload()):
        return
    if effect.attempt:
        action.adopt_arguments(step.session.unpack(effect.arguments))
    if effect.status == Status.SENDING:
        settling.mark_interrupted(step.session, tool, effect)
    if effect.attempt and effect.status != Status.DONE and (error := _timeout(action)):
        retries.count_failure(step, error, action.timeout.total_seconds())
        _after_unknown_outcome(action, error)
    else:
        _settle(action)


def _deliver_result(action: Action) -> None:
    if action.effect and action.effect.status in (Status.DONE, Status.PENDING):
        delivery.deliver(action)


def _give_up_or_fall_back(action: Action) -> None:
    step = action.step
    if steps.is_falling_back(step):
        _adopt_approved(action)
        steps.fall_back(step, action.tool)
    elif step.saved and SPENT in step.saved.marks:
        _out_of_attempts(action)


def _authorise(action: Action) -> None:
    """Claims its `once` identity and gets its approval. Only reuse of a finished result skips that."""
    if action.in_doubt or action.undoes:
        return
    if (family := action.family_writes) and gate.was_rejected(action.step):
        family.keep_earlier(action.step)
        if action.step.finished:
            return
    approved = _adopt_approved(action)
    if action.vet:
        action.vet(action)
    if family and not approved:
        family.reuse(action)
    if action.tool.once and not action.step.finished:
        once.claim(action)
    if not approved and not action.step.finished:
        approval.request_if_needed(action)


def _attempt(action: Action) -> None:
    tool = action.tool
    if action.step.is_cancelled and not action.in_doubt:
        action.step.scope.suspend()
    if not tool.read_only and restoring.raise_doubt(action):
        return
    with workspace.turn(action.step, tool, in_doubt=action.in_doubt):
        action.pay_for(_read if tool.read_only else atomic.perform if tool.atomic else _write)


STAGES = (_settle_earlier_attempt, _deliver_result, _give_up_or_fall_back, _authorise, _attempt)


def _timeout(action: Action) -> BaseException | None:
    step = action.step
    if action.tool.atomic or steps.is_falling_back(step):
        return None
    return retries.timeout_of(step, action.timeout, action.tool)


def _adopt_approved(action: Action) -> bool:
    request = gate.decided(action.step)
    if request is None or approval.withdraw_if_for_other_files(action, request):
        return False
    action.adopt_arguments(gate.approved_arguments(action.step, request))
    return True


class _AnswersLater(Interrupt):
    pass


def _read(action: Action) -> None:
    def work() -> Any:
        try:
            value = action.invoke()
        except Exception:
            if action.reservation:
                action.reservation.book_failure()
            raise
        if isinstance(value, Pending):
            raise _AnswersLater(value)
        return value

    try:
        steps.perform(action.step, action.tool, action.timeout, work, str(action.key))
    except _AnswersLater as later:
        delivery.note_pending(action, later.args[0])
        delivery.deliver(action)


def _write(action: Action) -> None:
    step, was_in_doubt = action.step, action.in_doubt
    attempt = sending.send(action)
    if attempt is None or step.finished:
        return
    if (error := attempt.error) is None:
        return delivery.deliver(action)
    step.on_finish = action.let_go
    if action.reservation:
        action.reservation.book_failure(lambda: isinstance(error, Retry) and _take_back(action, error, was_in_doubt))
    # Retry and DoNotRetry speak for their own attempt only.
    if not isinstance(error, Retry | DoNotRetry) or was_in_doubt:
        settling.mark_failed(action, attempt, Status.UNKNOWN)
        _after_unknown_outcome(action, error)
    elif settling.mark_failed(action, attempt, Status.PROPOSED):
        steps.retry_or_give_up(step, action.tool, error)
    else:
        delivery.deliver(action)


def _take_back(action: Action, error: BaseException, was_in_doubt: bool) -> bool:
    """Leaves the effect as it was before an attempt that the provider turned away."""
    effect = Effect.objects.get(id=action.key)
    if effect.status != Status.SENDING:
        return False
    ledger.change(effect, Status.UNKNOWN if was_in_doubt else Status.PROPOSED, why=describe(error))
    return True


def _after_unknown_outcome(action: Action, error: BaseException) -> None:
    step = action.step
    policy = retries.policy_for(step, action.tool.retry)
    if retries.is_spent(step, policy, error) and not isinstance(error, DoNotRetry | UsageError):
        step.mark(SPENT)
    _settle(action)
    if action.effect and action.effect.status in (Status.DONE, Status.PENDING):
        return delivery.deliver(action)
    if isinstance(error, DoNotRetry | UsageError):
        return steps.retry_or_give_up(step, action.tool, error)
    retries.back_off_unless_spent(step, policy, error)
    _out_of_attempts(action)


def _out_of_attempts(action: Action) -> None:
    step = action.step
    error = EarlierFailure(step.journal.read(step.rows().values_list("last_error", flat=True).get))
    step.mark(SPENT, present=False)
    if action.effect and action.in_doubt:
        # An unknown outcome reaches neither the fallback nor the agent, whatever the policy says.
        retries.block(step, error, f", or say whether it happened: `resolve {action.effect.handle}`")
    steps.out_of_attempts(step, action.tool, error)


def _settle(action: Action) -> None:
    assert action.effect is not None
    step, tool = action.step, action.tool
    # With no attempt left for a resend, a look-up can still settle it.
    resending = not (tool.lookup and step.saved and SPENT in step.saved.marks)
    if not settling.settle(step.session, tool, action.effect, action.arguments, resending=resending):
        step.scope.suspend()
