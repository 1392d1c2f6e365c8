"""One attempt of a tool with `cost=` or `provider=`: its turn and reservation before, its settlement after."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from waypost.runs.budgets import charging, stopping
from waypost.runs.engine.interrupts import JournalError, LeaseLost
from waypost.runs.errors import DoNotRetry, Retry, Unanswered, describe
from waypost.runs.models import Charge, Reason, Wait
from waypost.tools.providers import queue, trouble
from waypost.tools.providers.trouble import Trouble
from waypost.tools.values import AccountRefused

if TYPE_CHECKING:
    from waypost.tools.effects.action import Action

Outcome = Charge.Outcome
CAUSES_FOLLOWED = 10


class Toll:
    def __init__(self, action: Action) -> None:
        self.call = action.call
        self._charge = _reserve(action)
        self._open = True
        self._returned = False
        self._error: BaseException | None = None

    def watch(self, function: Callable[[], Any]) -> Any:
        try:
            value = function()
        except BaseException as error:
            self._error = error
            raise
        self._returned = True
        return value

    def settle_failure(self, may_wait: Callable[[], bool] = lambda: True) -> None:
        """Suspends the call, with no attempt counted, if the fault is the provider's.

        `may_wait` runs in the same transaction, and says whether the call can simply be made again.
        """
        if self._error is None or not self._open:
            return
        found, self._open = _trouble(self._error), False

        def record() -> Wait | None:
            provider = trouble.record(self.call, self._charge, found)
            if self._charge.meters:
                self.call.context["budget_left"] = charging.left_for(self.call)
            return trouble.wait_out(self.call, provider, found) if provider and may_wait() else None

        self.call.decide(record)

    def close(self) -> None:
        """After a lost lease it is the sweeper that settles, at the worst case."""
        if self._open and not isinstance(self.call.session.interrupt, LeaseLost | JournalError):
            self._open = False
            self.call.journal.transaction(self._settle)

    def _settle(self) -> None:
        if self._returned:
            trouble.record_answer(self.call, self._charge, cost=self._charge.cost_reserved)
        else:
            found = _trouble(self._error) if self._error else Trouble(Outcome.UNSENT, "")
            trouble.record(self.call, self._charge, found)


@contextmanager
def paid(action: Action) -> Iterator[None]:
    """Around an attempt. For any other tool it does nothing."""
    if action.tool.cost is None and action.tool.provider is None:
        yield
        return
    action.toll = toll = Toll(action)
    try:
        yield
    finally:
        toll.close()


def _reserve(action: Action) -> Charge:
    call, name, cost = action.call, action.tool.provider, _cost(action)

    def admit() -> Charge | Wait:
        if name and (why := queue.obstacle(call, provider := queue.lock(name))):
            return queue.join(call, provider, why)
        charge = charging.reserve(call, cost, kind=Charge.Kind.TOOL, name=action.tool.name, provider=name or "")
        if cost:
            call.context["budget_left"] = charging.left_for(call)
        return charge

    return stopping.decide(call, admit)


def _cost(action: Action) -> Decimal:
    call, key = action.call, f"{action.call.key} cost"
    try:
        if key in call.session.run.timed_out_calls:
            call.journal.transaction(lambda: call.session.forget_timeout(key))
            raise TimeoutError("it gave no answer in time")
        return call.session.consult(
            key, f"cost= of {call}", action.timeout, lambda: action.tool.cost_of(action.arguments)
        )
    except Exception as error:
        call.wait(Reason.ERROR, f"The cost= of {call} is not known ({describe(error)}). Fix the code, then resume.")


def _trouble(error: BaseException) -> Trouble:
    detail = describe(error)[:500].rstrip(".")
    if isinstance(error, AccountRefused):
        return Trouble(Outcome.ACCOUNT, detail)
    if isinstance(error, Unanswered):
        return Trouble(Outcome.OUTAGE, detail, maybe_billed=True)
    if isinstance(error, Retry):
        return Trouble(Outcome.OUTAGE if error.after is None else Outcome.THROTTLED, detail, retry_after=error.after)
    if isinstance(error, DoNotRetry):
        return Trouble(Outcome.FAILED, detail, answered=True)
    return Trouble(Outcome.OUTAGE if _is_network_error(error) else Outcome.FAILED, detail, maybe_billed=True)


def _is_network_error(error: BaseException | None) -> bool:
    """HTTP libraries wrap these in classes of their own. A bug in a tool must not pass for an outage."""
    for _ in range(CAUSES_FOLLOWED):
        if error is None or isinstance(error, ConnectionError | TimeoutError):
            break
        error = error.__cause__ or error.__context__
    return isinstance(error, ConnectionError | TimeoutError)
