"""Who may call a provider now, and who is next. Calls that may not are waits, in the order of their arrival."""

from copy import copy
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from waypost.runs import conf
from waypost.runs.database import clock, prepared
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.models import Charge, Reason, Status, Wait
from waypost.runs.state import waits
from waypost.runs.text import sentence
from waypost.tools.models import Provider

State = Provider.State

OUT = (State.DOWN, State.SUSPENDED)
MINUTE = timedelta(minutes=1)
MOST_AT_ONCE = 200
TIME_TO_ARRIVE = timedelta(seconds=2)
STANDING_STILL = """
SELECT topic FROM waypost_wait WHERE closed_at IS NULL AND reason = 'provider' AND due_at IS NULL
UNION SELECT %s || name FROM waypost_provider WHERE state = 'suspended'
"""
# With no trouble, no limit and no line, a call and its answer change nothing there, and so need no lock.
IS_CLEAR = """EXISTS (
    SELECT FROM waypost_provider WHERE name = %(provider)s
    AND state = 'ok' AND failures = 0 AND coalesce(ramp, max_concurrent, max_per_minute) IS NULL
) AND (
    SELECT min(topic) FROM waypost_wait
    WHERE closed_at IS NULL AND reason = 'provider' AND topic = 'provider ' || %(provider)s
) IS NULL"""


@dataclass
class Room:
    """How many more calls may start at `at`, and what limits them, in words."""

    calls: int
    at: datetime
    why: str = "has other calls waiting"


def topic(name: str) -> str:
    return f"provider {name}"


def is_clear(name: str) -> bool:
    return prepared.rows(f"SELECT {IS_CLEAR}", {"provider": name})[0][0]


def lock(name: str) -> Provider:
    for provider in prepared.select(Provider, "name = %s FOR NO KEY UPDATE", [name]):
        return provider
    return Provider.objects.select_for_update(no_key=True).get_or_create(name=name)[0]


def waiting(name: str) -> QuerySet[Wait]:
    return Wait.objects.filter(closed_at=None, reason=Reason.PROVIDER, topic=topic(name))


def blocked(name: str) -> QuerySet[Wait]:
    return Wait.objects.filter(closed_at=None, reason=Reason.ERROR, topic=topic(name))


def under_way(name: str) -> QuerySet[Charge]:
    return Charge.objects.filter(provider=name, status=Charge.Status.RESERVED)


def room(provider: Provider, now: datetime) -> Room:
    found = [Room(MOST_AT_ONCE, now)]
    if provider.state in OUT:
        retry_at = provider.retry_at or provider.since or now
        probes = under_way(provider.name).filter(at__gte=retry_at).count()
        found.append(Room(1 - probes, max(now, retry_at), f"is down ({provider.detail})"))
    elif provider.state == State.THROTTLED and provider.retry_at and provider.retry_at > now:
        found.append(Room(MOST_AT_ONCE, provider.retry_at, f"asks for a pause ({provider.detail})"))
    if provider.max_concurrent or provider.ramp:
        busy = under_way(provider.name)
        if most := provider.max_concurrent:
            found.append(Room(most - busy.count(), now, f"is at its limit of calls at once ({most})"))
        if provider.ramp:
            found.append(Room(provider.ramp - busy.filter(at__gte=provider.since).count(), now, "is recovering"))
    if provider.max_per_minute:
        found.append(_room_in_minute(provider.name, provider.max_per_minute, now))
    latest = max(found, key=lambda one: (one.at, -one.calls))
    return Room(min(one.calls for one in found), latest.at, latest.why)


def _room_in_minute(name: str, most: int, now: datetime) -> Room:
    recent = Charge.objects.filter(provider=name, at__gt=now - MINUTE).exclude(outcome=Charge.Outcome.UNSENT)
    why, started = f"is at its limit of calls a minute ({most})", recent.count()
    if started < most:
        return Room(most - started, now, why)
    return Room(1, recent.order_by("-at").values_list("at", flat=True)[most - 1] + MINUTE, why)


def obstacle(step: LiveStep, provider: Provider) -> str:
    """With the provider locked: why this call may not start now; empty if it may."""
    if step.session.run.tenant:  # The provider's words may quote the data of a run that is not this tenant's.
        provider = copy(provider)
        provider.detail = "an admin can see why"
    free = room(provider, step.journal.now)
    has_room = free.calls > 0 and free.at <= step.journal.now
    if provider.state == State.SUSPENDED:
        return "" if has_room or _resumed_by_operator(step, provider) else f"refuses the account ({provider.detail})"
    if not has_room:
        return free.why
    # A call with a record has waited before. A new one does not overtake those that are waiting.
    return Room.why if step.saved is None and waiting(provider.name).exists() else ""


def _resumed_by_operator(step: LiveStep, provider: Provider) -> bool:
    """Resuming one of the blocked runs tests the account for all of them."""
    return Wait.objects.filter(
        run_id=step.session.run.id,
        key=step.key,
        topic=topic(provider.name),
        outcome__in=("resumed", "accepted"),
        closed_at__gt=provider.since,
    ).exists()


def join(step: LiveStep, provider: Provider, why: str, **data: Any) -> Wait:
    """With the provider locked."""
    name, said = provider.name, sentence(f"Provider {provider.name} {why}")
    if provider.state == State.SUSPENDED:
        reason = Reason.ERROR
        then = (
            "An operator must put the key or the account right. The run then goes on by itself within the hour, "
            f"or at once with `{conf.program()} providers {name} --resume`."
        )
    else:
        reason, then = Reason.PROVIDER, "The run goes on by itself when its turn comes."
    wait = step.add_wait(reason, f"{said} {then}", topic=topic(name), **data)
    call_next(provider, step.journal.now)
    return wait


def call_next(provider: Provider, now: datetime) -> None:
    """With the provider locked: gives as many waits a time as there will be room for."""
    line = waiting(provider.name)
    if provider.state == State.SUSPENDED:
        # They are replayed once, to be blocked where an operator sees them.
        waits.schedule(line.filter(due_at=None), most=MOST_AT_ONCE)
        line = blocked(provider.name)
    if not line.filter(due_at=None).exists():
        return
    free = room(provider, now)
    if (more := free.calls - line.exclude(due_at=None).count()) > 0:
        waits.schedule(line.filter(due_at=None), free.at, more)


def keep_moving() -> None:
    """In every sweep, for the turns that nobody passed on: the run was cancelled or paused, or its worker died."""
    for (name,) in sorted(prepared.rows(STANDING_STILL, [topic("")])):
        # Room that a woken call is about to take is not free: the next in line would lose its place over it.
        woken = Wait.objects.filter(topic=name, outcome="due", closed_at__gt=clock.expression(-TIME_TO_ARRIVE))
        if not woken.filter(run__status__in=(Status.QUEUED, Status.RUNNING)).exists():
            with transaction.atomic():
                call_next(lock(name.removeprefix(topic(""))), clock.now())


def limits_changed(instance: Provider, created: bool, update_fields: Any = None, **_: Any) -> None:
    if not created and (update_fields is None or {"max_per_minute", "max_concurrent"} & set(update_fields)):
        with transaction.atomic():
            waits.schedule(waiting(instance.name).exclude(due_at=None))
