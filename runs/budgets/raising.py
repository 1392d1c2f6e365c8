"""Raises one cap above its policy, and lets the runs that it stopped go on."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.db import transaction

from waypost.runs.budgets import caps
from waypost.runs.budgets.caps import CAPS, COST, Amount, Cap
from waypost.runs.codec.keeping import number
from waypost.runs.durations import LONGEST
from waypost.runs.errors import Refused
from waypost.runs.models import BudgetPolicy, Meter, Reason, Run, Tenant, Wait
from waypost.runs.state import chains, events, lifecycle, waits

LARGEST = 10**12 - 1


@transaction.atomic
def raise_cap(run: Run, name: str, limit: Any, *, actor: str = "", note: str = "") -> Cap:
    """For this run's tree alone, or for its agent's or tenant's current day or month. `duration` is in seconds.

    Where the run and an ancestor both have such a cap, it is the one that stops the run, else the nearest.
    """
    amount = _amount(name, limit)
    run = chains.lock_current(run)
    if run.is_final:
        raise Refused(f"Run {run.id} has already ended ({run.status}), so its caps cannot be raised.")
    blocks = list(waits.open_for(run.id).filter(reason=Reason.BUDGET_EXCEEDED))
    meter = _chosen(run, name, blocks).meter
    row = caps.lock_meters([meter])[meter]
    # Read again under the lock, so that of two admins the later cannot lower it.
    cap = _chosen(run, name, blocks)
    assert cap.limit is not None
    if amount <= cap.limit:
        raise Refused(f"{cap.label} is capped at {cap.show(cap.limit)}, so {cap.show(amount)} would not raise it.")
    if name == "duration":
        lifecycle.refresh(run, deadline=run.created_at + timedelta(seconds=int(amount)))
    else:
        Meter.objects.filter(key=meter).update(raised=row.raised | {name: str(amount)})
    detail = f"{cap.label} was raised from {cap.show(cap.limit)} to {cap.show(amount)}."
    for concerned in {run.id, cap.run}:
        events.log(concerned, "budget.raised", actor=actor, note=note, cap=name, limit=str(amount), detail=detail)
    lifecycle.wake(run, [wait for wait in blocks if wait.topic == meter], "raised", actor=actor)
    waits.schedule(Wait.objects.filter(reason__in=(Reason.BUDGET_EXCEEDED, Reason.SETTLING), topic=meter))
    return replace(cap, limit=amount, raised=True)


def _amount(name: str, limit: Any) -> Amount:
    if name not in CAPS:
        raise Refused(f"There is no cap named {name!r}. The caps are: {', '.join(CAPS)}.")
    largest = int(LONGEST.total_seconds()) if name == "duration" else LARGEST
    amount = number(str(limit))
    if amount is not None and 0 < amount <= largest and (CAPS[name] == COST or amount == int(amount)):
        return caps.rounded_up(amount) if CAPS[name] == COST else int(amount)
    kind = "an amount of US dollars" if CAPS[name] == COST else f"a whole number of {CAPS[name]}"
    raise Refused(f"{name} takes {kind} above zero and up to {largest:,}, not {limit!r:.40}.")


def _chosen(run: Run, name: str, blocks: list[Wait]) -> Cap:
    found = [cap for cap in caps.usage(run) if cap.name == name and cap.limit is not None]
    if not found:
        raise Refused(f"Run {run.id} has no cap on {name} to raise.")
    stopping = {wait.topic for wait in blocks if wait.data.get("cap") == name}
    # One meter can be under the caps of two policies, of which the lower stops a run.
    return min(reversed(found), key=lambda cap: (0, cap.limit) if cap.meter in stopping else (1, 0))


def policy_changed(instance: BudgetPolicy, created: bool, **_: Any) -> None:
    """The runs that the policy stopped try again. Those that still do not fit stop again, at no cost."""
    if not created:
        with transaction.atomic():
            waits.schedule(Wait.objects.filter(reason=Reason.BUDGET_EXCEEDED, data__policy=instance.id))


def tenant_changed(instance: Tenant, created: bool, **_: Any) -> None:
    """As for a policy, since it may have been given another."""
    if not created:
        own = Wait.objects.filter(topic__startswith=caps.OF_TENANT, topic__endswith=f" {instance.name}")
        with transaction.atomic():
            waits.schedule(own.filter(reason=Reason.BUDGET_EXCEEDED))
