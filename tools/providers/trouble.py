"""Books a failed attempt, and spares its call the blame where the fault is the provider's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q

from waypost.runs.budgets.charging import Booking
from waypost.runs.durations import in_words
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.masking import diagnostic
from waypost.runs.models import Charge, Reason, Wait
from waypost.tools.models import Provider
from waypost.tools.providers import health, queue

Outcome = Charge.Outcome

# How often a call is excused in any case. On a busy account, ordinary calls are throttled several times running.
EXCUSED = {Outcome.OUTAGE: 2, Outcome.ACCOUNT: 2, Outcome.THROTTLED: 4}
SERVED = (Outcome.ANSWERED, Outcome.INVALID, Outcome.CUT_OFF)
# How long a doubtful reply is believed while no other call shows how the provider is doing.
PATIENCE = timedelta(minutes=30)


@dataclass(frozen=True)
class Trouble:
    outcome: str
    detail: str
    # The request may have been carried out, and so billed.
    maybe_billed: bool = False
    # For an outage: the request itself cannot be the cause.
    surely_theirs: bool = False
    # For an outage: the provider says to come back later, so waiting uses no attempt.
    passing: bool = False
    # Providers also say this to a request that can never work.
    doubtful: bool = False
    # The provider judged the request, which shows that it works.
    answered: bool = False
    retry_after: timedelta | None = None
    # Fields of the charge, if the provider said what the request used.
    spent: dict[str, Any] = field(default_factory=dict)

    @property
    def is_waited_out(self) -> bool:
        return self.passing or self.outcome in (Outcome.THROTTLED, Outcome.ACCOUNT)


def record(step: LiveStep, charge: Charge, trouble: Trouble) -> Provider | None:
    """Inside a journal transaction. Returns the locked provider if the attempt is not to count against the call."""
    provider = queue.lock(charge.provider) if charge.provider else None
    now = step.journal.now
    # Other runs quote what is held against the provider, and they do not know this run's secrets.
    detail = diagnostic(step.session.secrets.text(trouble.detail))
    own_fault = (
        provider is not None
        and provider.state not in queue.OUT
        and trouble.is_waited_out
        and _is_requests_own(charge, trouble.outcome, now, doubtful=trouble.doubtful)
    )
    booking = Booking.estimate if trouble.maybe_billed and not trouble.spent else Booking
    booking(charge, Outcome.FAILED if own_fault else trouble.outcome, detail=detail, **trouble.spent).write()
    if provider is None:
        return None
    if step.session.run.tenant:  # The words may quote its data, and stay with its charge.
        detail = f"{trouble.outcome}, in a tenant's call"
    excused = trouble.surely_theirs or (trouble.is_waited_out and not own_fault)
    if own_fault:
        health.forget(provider, charge, now)
    elif trouble.outcome == Outcome.THROTTLED:
        health.throttled(provider, charge, now, detail, trouble.retry_after)
    elif trouble.outcome == Outcome.ACCOUNT:
        health.refused_account(provider, charge, now, detail)
    elif trouble.outcome == Outcome.OUTAGE:
        excused |= health.failed(provider, charge, now, detail, surely_theirs=trouble.surely_theirs)
    elif trouble.answered:
        health.answered(provider, charge, now)
    queue.call_next(provider, now)
    return provider if excused else None


def wait_out(step: LiveStep, provider: Provider, trouble: Trouble, **data: Any) -> Wait:
    """In the transaction of `record`, for a call that it excused."""
    if provider.state in queue.OUT or (provider.retry_at and provider.retry_at > step.journal.now):
        why = queue.obstacle(step, provider) or f"had trouble ({trouble.detail})"
        return queue.join(step, provider, why, **data)
    # The provider holds no other call back, so this call backs off alone.
    own = Charge.objects.filter(run_id=step.session.run.id, step_key=step.key, outcome=trouble.outcome)
    delay = health.pause(trouble.retry_after, own.count())
    detail = f"Provider {provider} had trouble ({trouble.detail}). It is tried again after {in_words(delay)}."
    return step.add_wait(Reason.PROVIDER, detail, due_at=step.journal.now + delay, **data)


def record_answer(step: LiveStep, charge: Charge, book: Callable[[], None]) -> None:
    """Inside a journal transaction. A provider is locked before the meters are."""
    provider = queue.lock(charge.provider) if charge.provider and not queue.is_clear(charge.provider) else None
    book()
    if provider:
        health.answered(provider, charge, step.journal.now)
        queue.call_next(provider, step.journal.now)


def _is_requests_own(charge: Charge, outcome: str, now: datetime, *, doubtful: bool) -> bool:
    """Tells a request that its provider will never serve from a provider that serves nobody. The replies are alike."""
    this_call = Q(run_id=charge.run_id, step_key=charge.step_key)
    # One model or tool can be out while its provider's others work.
    alike = Charge.objects.filter(Q(model=charge.model) if charge.model else Q(name=charge.name))
    alike = alike.filter(provider=charge.provider)
    earlier = list(alike.filter(this_call, outcome=outcome).order_by("at").values_list("at", flat=True))
    if len(earlier) < EXCUSED[Outcome(outcome)]:
        return False
    others = alike.filter(at__gt=earlier[0], outcome__in=(*SERVED, *EXCUSED)).exclude(this_call)
    if latest := others.order_by("-at").values_list("outcome", flat=True).first():
        return latest in SERVED
    return doubtful and now - earlier[0] > PATIENCE
