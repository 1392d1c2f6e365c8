"""A tool call from start to end: settle what came before, claim its identity, get approval, send, deliver."""

from collections.abc import Callable, Mapping
from typing import Any

from waypost.approvals import gate
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.engine import retries, steps
from waypost.runs.engine.call import Call
from waypost.runs.engine.interrupts import Interrupt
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
    toll,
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
    call = Call(scope, tool.kind, tool.name, arguments, versions=tool.versions, secret=tool.secret, given=given)
    if call.finished:
        return call.outcome(delivery.annotation(call, tool))
    allowed = scope.session.allowed_tools
    if allowed is not None and tool.name not in allowed:
        raise UsageError(f"This run may not call {tool}: tools= allows only {', '.join(sorted(allowed)) or 'none'}.")
    tool.require_findable_options()
    call.require_earlier_actions_visited()
    call.go_live(tool.retry)
    tool = tool.in_force(scope.session, call.key)
    action = Action(call, tool, arguments, vet=vet)
    if scope.session.run.observe and (not tool.read_only or approval.needs(action)):
        return observing.simulate(action)
    return carry_out(action)


def carry_out(action: Action) -> Any:
    call, tool = action.call, action.tool
    if call.record or tool.once:
        call.on_finish = action.let_go
    if call.record and (effect := action.reload()):
        if effect.attempt:
            action.adopt_arguments(call.session.unpack(effect.arguments))
        if effect.status == Status.SENDING:
            settling.mark_interrupted(call.session, tool, effect)
        if effect.attempt and effect.status != Status.DONE and (error := _timeout(action)):
            retries.count_failure(call, error, action.timeout.total_seconds())
            return _after_unknown_outcome(action, error)
        _settle(action)
        if effect.status in (Status.DONE, Status.PENDING):
            return delivery.deliver(action)
    if steps.is_falling_back(call):
        _adopt_approved(action)
        return steps.fall_back(call, tool)
    if call.record and SPENT in call.record.marks:
        return _out_of_attempts(action)
    if not action.in_doubt and not action.undoes:
        _authorise(action)
    if call.finished:
        return call.conclude(tool.returns)
    if not tool.read_only and restoring.raise_doubt(action):
        return carry_out(action)
    with toll.paid(action):
        if tool.read_only:
            return _read(action)
        return atomic.perform(action) if tool.atomic else _write(action)


def _timeout(action: Action) -> BaseException | None:
    call = action.call
    if action.tool.atomic or steps.is_falling_back(call):
        return None
    return retries.timeout_of(call, action.timeout)


def _authorise(action: Action) -> None:
    """Only reuse of a finished result skips approval."""
    call = action.call
    approved = _adopt_approved(action)
    if action.vet:
        action.vet(action)
    if action.tool.once:
        once.claim(action)
    if not approved and not call.finished:
        approval.request_if_needed(action)


def _adopt_approved(action: Action) -> bool:
    if request := gate.decided(action.call):
        action.adopt_arguments(gate.approved_arguments(action.call, request))
    return request is not None


class _AnswersLater(Interrupt):
    pass


def _read(action: Action) -> Any:
    def work() -> Any:
        try:
            value = action.invoke()
        except Exception:
            if action.toll:
                action.toll.settle_failure()
            raise
        if isinstance(value, Pending):
            raise _AnswersLater(value)
        return value

    try:
        return steps.perform(action.call, action.tool, action.timeout, work, str(action.key))
    except _AnswersLater as later:
        delivery.note_pending(action, later.args[0])
    return delivery.deliver(action)


def _write(action: Action) -> Any:
    call, was_in_doubt = action.call, action.in_doubt
    attempt = sending.send(action)
    if attempt is None:
        if action.toll:
            action.toll.close()
        return carry_out(action)
    if attempt.error is None:
        return call.conclude(action.tool.returns) if call.finished else delivery.deliver(action)
    call.on_finish = action.let_go
    error = attempt.error
    if action.toll:
        action.toll.settle_failure(lambda: isinstance(error, Retry) and _take_back(action, error, was_in_doubt))
    # Retry and DoNotRetry speak for their own attempt only.
    if isinstance(error, Retry | DoNotRetry) and not was_in_doubt:
        if settling.mark_failed(action, attempt, Status.PROPOSED):
            return steps.retry_or_give_up(call, action.tool, error)
        return delivery.deliver(action)
    settling.mark_failed(action, attempt, Status.UNKNOWN)
    return _after_unknown_outcome(action, error)


def _take_back(action: Action, error: BaseException, was_in_doubt: bool) -> bool:
    """Leaves the effect as it was before an attempt that the provider turned away."""
    effect = Effect.objects.get(id=action.key)
    if effect.status != Status.SENDING:
        return False
    ledger.change(effect, Status.UNKNOWN if was_in_doubt else Status.PROPOSED, why=describe(error))
    return True


def _after_unknown_outcome(action: Action, error: BaseException) -> Any:
    call = action.call
    policy = retries.policy_for(call, action.tool.retry)
    if retries.is_spent(call, policy, error) and not isinstance(error, DoNotRetry):
        call.mark(SPENT)
    _settle(action)
    if action.effect and action.effect.status in (Status.DONE, Status.PENDING):
        return delivery.deliver(action)
    if isinstance(error, DoNotRetry):
        return steps.retry_or_give_up(call, action.tool, error)
    retries.back_off_unless_spent(call, policy, error)
    return _out_of_attempts(action)


def _out_of_attempts(action: Action) -> Any:
    call = action.call
    error = EarlierFailure(call.journal.read(call.rows().values_list("last_error", flat=True).get))
    call.mark(SPENT, present=False)
    if action.effect and action.in_doubt:
        # An unknown outcome reaches neither the fallback nor the agent, whatever the policy says.
        retries.block(call, error, f", or say whether it happened: `resolve {action.effect.handle}`")
    return steps.out_of_attempts(call, action.tool, error)


def _settle(action: Action) -> None:
    assert action.effect is not None
    if not settling.settle(action.call.session, action.tool, action.effect, action.arguments):
        action.call.scope.suspend()
