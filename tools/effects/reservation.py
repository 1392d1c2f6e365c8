"""One attempt of a tool with `cost=` or `provider=`: its turn and reservation before, its booking after."""

from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from typing import Any

from waypost.runs.budgets import charging, stopping
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.engine.interrupts import JournalError, LeaseLost
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.errors import DoNotRetry, Retry, Unanswered, describe
from waypost.runs.models import Charge, Reason, Wait
from waypost.tools.definitions import ToolDefinition
from waypost.tools.providers import queue, trouble
from waypost.tools.providers.trouble import Trouble
from waypost.tools.values import AccountRefused

Outcome = Charge.Outcome
CAUSES_FOLLOWED = 10


class Reservation:
    def __init__(self, step: LiveStep, tool: ToolDefinition, arguments: Arguments, timeout: timedelta) -> None:
        self.step = step
        self._charge = _reserve(step, tool, _cost(step, tool, arguments, timeout))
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

    def book_failure(self, may_wait: Callable[[], bool] = lambda: True) -> None:
        """Suspends the call, with no attempt counted, if the fault is the provider's.

        `may_wait` runs in the same transaction, and says whether the call can simply be made again.
        """
        if self._error is None or not self._open:
            return
        found, self._open = _trouble(self._error), False

        def record() -> Wait | None:
            provider = trouble.record(self.step, self._charge, found)
            if self._charge.meters:
                self.step.context["budget_left"] = charging.left_for(self.step)
            return trouble.wait_out(self.step, provider, found) if provider and may_wait() else None

        self.step.decide(record)

    def close(self) -> None:
        """After a lost lease it is the sweeper that books it, at the worst case."""
        if self._open and not isinstance(self.step.session.interrupt, LeaseLost | JournalError):
            self._open = False
            self.step.journal.transaction(self._book)

    def _book(self) -> None:
        if self._returned:
            booking = charging.Booking(self._charge, Outcome.ANSWERED, self._charge.cost_reserved)
            trouble.record_answer(self.step, self._charge, lambda: booking.write(self.step.session))
        else:
            found = _trouble(self._error) if self._error else Trouble(Outcome.UNSENT, "")
            trouble.record(self.step, self._charge, found)


def _reserve(step: LiveStep, tool: ToolDefinition, cost: Decimal) -> Charge:
    name = tool.provider

    def admit() -> Charge | Wait:
        if name and not queue.is_clear(name) and (why := queue.obstacle(step, provider := queue.lock(name))):
            return queue.join(step, provider, why)
        under = charging.make_room(step, cost)
        charge = charging.reserve(step, under, cost, charged=tool.name, model="", provider=name or "")
        assert charge is not None
        if cost:
            step.context["budget_left"] = charging.left_for(step)
        return charge

    return stopping.decide(step, admit)


def _cost(step: LiveStep, tool: ToolDefinition, arguments: Arguments, timeout: timedelta) -> Decimal:
    key = f"{step.key} cost"
    try:
        if key in step.session.run.timed_out_calls:
            step.journal.transaction(lambda: step.session.forget_timeout(key))
            raise TimeoutError("it gave no answer in time")
        return step.session.consult(key, f"cost= of {step}", timeout, lambda: tool.cost_of(arguments))
    except Exception as error:
        step.wait(Reason.ERROR, f"The cost= of {step} is not known ({describe(error)}). Fix the code, then resume.")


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
