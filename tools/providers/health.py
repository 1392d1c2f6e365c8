"""The breaker: what one call's outcome says about its provider, for all workers."""

from datetime import datetime, timedelta
from typing import Any

from django.db import transaction

from waypost.runs.database import clock
from waypost.runs.errors import Refused
from waypost.runs.models import Charge
from waypost.runs.state import events, waits
from waypost.runs.text import clean
from waypost.tools.models import Provider
from waypost.tools.providers import queue

State = Provider.State

FAILURES_TO_OPEN = 3
LONGEST_BACK_OFF = timedelta(minutes=5)
SHORTEST_RETRY_AFTER, LONGEST_RETRY_AFTER = timedelta(seconds=0.1), timedelta(days=1)
# Between the calls that test a suspended provider.
FIRST_SUSPENSION, LONGEST_SUSPENSION = timedelta(minutes=2), timedelta(hours=1)
# After trouble this many calls may be under way. Each success adds one, until the limit is lifted.
RAMP_FROM, RAMP_TO = 2, 128


def back_off(failures: int) -> timedelta:
    return min(timedelta(seconds=2 ** min(max(failures - 1, 0), 20)), LONGEST_BACK_OFF)


def pause(asked: timedelta | None, failures: int) -> timedelta:
    """A provider that keeps saying "at once" is not taken at its word."""
    return min(max(asked or back_off(failures), SHORTEST_RETRY_AFTER), LONGEST_RETRY_AFTER)


def _call(charge: Charge) -> str:
    return f"{charge.run_id} {charge.step_key}"


def _is_news(provider: Provider, charge: Charge) -> bool:
    return provider.since is None or charge.at > provider.since


def answered(provider: Provider, charge: Charge, now: datetime) -> None:
    """The provider is locked, here and below."""
    if not _is_news(provider, charge):
        return
    if provider.state != State.OK:
        ramp = (provider.ramp or RAMP_FROM) + (provider.state == State.THROTTLED)
        _move(provider, State.OK, "", now, failures=0, last_failed_call="", retry_at=None, ramp=ramp)
        waits.schedule(queue.blocked(provider.name))
    elif provider.ramp or provider.failures:
        grows = provider.ramp and provider.ramp < RAMP_TO and queue.waiting(provider.name).exists()
        _save(provider, failures=0, last_failed_call="", ramp=(provider.ramp or 0) + 1 if grows else None)


def throttled(provider: Provider, charge: Charge, now: datetime, detail: str, after: timedelta | None) -> None:
    """A call that alone is throttled again pauses no other."""
    if provider.state == State.THROTTLED and provider.last_failed_call == _call(charge):
        return
    news = _is_news(provider, charge)
    until = now + pause(after, provider.failures + news)
    if news or provider.state == State.OK:
        ramp = max(RAMP_FROM, queue.under_way(provider.name).count() // 2)
        counted = {"failures": provider.failures + 1, "last_failed_call": _call(charge)}
        _move(provider, State.THROTTLED, detail, now, retry_at=until, ramp=ramp, **counted)
        waits.schedule(queue.blocked(provider.name))
    elif provider.state == State.THROTTLED:
        _save(provider, retry_at=max(until, provider.retry_at or until), last_failed_call="")


def failed(provider: Provider, charge: Charge, now: datetime, detail: str, *, surely_theirs: bool) -> bool:
    """Returns whether the provider is out of service.

    An error that may be the request's own fault counts once for that call, so that it cannot stop everyone else.
    """
    step = _call(charge)
    repeated = not surely_theirs and step in provider.last_failed_call.split("\n") and provider.state not in queue.OUT
    if _is_news(provider, charge) and not repeated:
        failures = provider.failures + 1
        if failures >= FAILURES_TO_OPEN or provider.state == State.SUSPENDED:
            retry_at = now + back_off(failures - FAILURES_TO_OPEN + 2)
            _move(provider, State.DOWN, detail, now, failures=failures, retry_at=retry_at, ramp=None)
            waits.schedule(queue.blocked(provider.name))
        else:
            _save(provider, failures=failures, last_failed_call=f"{provider.last_failed_call}\n{step}")
    return provider.state in queue.OUT


def refused_account(provider: Provider, charge: Charge, now: datetime, detail: str) -> None:
    if _is_news(provider, charge):
        failures = provider.failures + 1 if provider.state == State.SUSPENDED else 1
        retry_at = now + min(FIRST_SUSPENSION * 2 ** min(failures - 1, 20), LONGEST_SUSPENSION)
        _move(provider, State.SUSPENDED, detail, now, retry_at=retry_at, failures=failures, ramp=None)


def forget(provider: Provider, charge: Charge, now: datetime) -> None:
    """The call's failures were its own. If they are all that is held against the provider, it is working."""
    if provider.last_failed_call.strip() == _call(charge):
        _move(provider, State.OK, "", now, failures=0, last_failed_call="", retry_at=None, ramp=None)


@transaction.atomic
def resume(name: str, *, actor: str = "", note: str = "") -> Provider:
    """Has one call test the provider at once. If that works, the others follow gradually."""
    named(name)
    provider, now = queue.lock(name), clock.now()
    if provider.state == State.OK:
        raise Refused(f"Provider {name} is working, so there is nothing to resume.")
    events.log(None, "provider.resumed", actor=actor, note=note, provider=name)
    _save(provider, state=State.DOWN, since=now, retry_at=now, failures=FAILURES_TO_OPEN - 1, detail="being tested")
    waits.schedule(queue.blocked(name))
    waits.schedule(queue.waiting(name), most=1)
    return provider


def named(name: str) -> Provider:
    if found := Provider.objects.filter(name=clean(name)).first():
        return found
    known = ", ".join(Provider.objects.values_list("name", flat=True)) or "none"
    raise Refused(f"There is no provider named {name!r}. Known providers: {known}.")


def _move(provider: Provider, state: str, detail: str, now: datetime, **fields: Any) -> None:
    if state != provider.state:
        events.log(None, "provider.state", provider=provider.name, state=state, detail=detail)
    _save(provider, state=state, detail=clean(detail, 300), since=now, **fields)


def _save(provider: Provider, **fields: Any) -> None:
    Provider.objects.filter(id=provider.id).update(**fields)
    vars(provider).update(fields)
