"""Reserves a call's worst case before it starts, and books it once afterwards."""

from dataclasses import replace
from decimal import Decimal
from typing import Any

from django.db import transaction
from django.db.models import F, Sum
from django.db.models.functions import Collate

from waypost.runs.budgets import caps
from waypost.runs.budgets.caps import COST, TOKENS, Amount, Cap, Member
from waypost.runs.database import clock, prepared
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.session import Session
from waypost.runs.models import BudgetPolicy, Charge, Meter, Reason, Run, Wait
from waypost.runs.state import events, waits
from waypost.runs.text import clean

# Of the calls that wait for room, how many try again each time that some comes free.
WOKEN_AT_ONCE = 10
LOST_PER_SWEEP = 200
LOST = "status = 'reserved' AND epoch IS DISTINCT FROM (SELECT epoch FROM waypost_run WHERE id = run_id) LIMIT %s"
FREE = Decimal(0)
WARNING_SHARE = Decimal("0.8")


class Shortfall(Exception):
    """The call does not fit this cap. Nothing was reserved."""

    def __init__(self, cap: Cap, needed: Amount) -> None:
        self.cap = cap
        self.needed = needed

    @property
    def is_passing(self) -> bool:
        """Whether it would fit but for the reservations of other calls, which mostly cost less."""
        return self.cap.limit is not None and self.cap.used + self.needed <= self.cap.limit


def members_of(session: Session) -> list[Member]:
    if "lineage" not in session.memo:
        session.memo["lineage"] = caps.lineage(session.run)
    return session.memo["lineage"]


def require_room(needs: list[tuple[Cap, Amount]]) -> None:
    short = [Shortfall(cap, needed) for cap, needed in needs if needed and cap.left is not None and needed > cap.left]
    if short:
        raise min(short, key=lambda one: one.is_passing)


def reserve(step: LiveStep, cost: Decimal, tokens: int = 0, **fields: Any) -> Charge:
    """Inside a journal transaction, which holds the meters from the check until the reservation is committed."""
    run, now, cost = step.session.run, step.journal.now, caps.rounded_up(cost)
    members = members_of(step.session)
    keys = caps.meter_keys(members, now) if cost or tokens else []
    if keys:
        meters, policies = caps.lock_meters(keys), caps.policies_of(members)
        note_revision(run, policies[run.policy_id])
        bound = [_with_step_use(cap, step) for cap in caps.binding(members, policies, meters, now)]
        require_room([(cap, cost if cap.unit == COST else tokens) for cap in bound if cap.unit in (COST, TOKENS)])
        Meter.objects.filter(key__in=keys).update(
            cost_reserved=F("cost_reserved") + cost, tokens_reserved=F("tokens_reserved") + tokens
        )
    return Charge.objects.create(
        run_id=run.id,
        agent=run.agent,
        tenant=run.tenant,
        step_key=step.key,
        attempt=step.attempt,
        epoch=run.epoch,
        meters=keys,
        policy_revision=run.policy_revision,
        cost_reserved=cost,
        tokens_reserved=tokens,
        at=now,
        **fields,
    )


def note_revision(run: Run, policy: BudgetPolicy) -> None:
    if run.policy_revision != policy.revision:
        Run.objects.filter(id=run.id).update(policy_revision=policy.revision)
        detail = f"Its budget policy {policy} changed from revision {run.policy_revision} to {policy.revision}."
        events.log(run.id, "version.changed", what="policy", detail=detail)
        run.policy_revision = policy.revision


def _with_step_use(cap: Cap, step: LiveStep) -> Cap:
    if cap.name != "tokens_per_step" or cap.limit is None:
        return cap
    earlier = Charge.objects.filter(run_id=step.session.run.id, step_key=step.key)
    used = earlier.aggregate(all=Sum(F("input_tokens") + F("output_tokens"), default=0))["all"]
    unbooked = earlier.filter(status=Charge.Status.RESERVED).aggregate(all=Sum("tokens_reserved", default=0))["all"]
    return replace(cap, used=int(used), reserved=int(unbooked))


def book(
    charge: Charge, outcome: str, cost: Decimal = FREE, input_tokens: int = 0, output_tokens: int = 0, **fields: Any
) -> None:
    """Inside a transaction. Does nothing if the charge is booked already."""
    cost, tokens = caps.rounded_up(cost), input_tokens + output_tokens
    fields = {"status": Charge.Status.SETTLED} | fields | {"detail": clean(fields.get("detail", ""))}
    if not Charge.objects.filter(id=charge.id, status=Charge.Status.RESERVED).update(
        outcome=outcome,
        cost=cost,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        ended_at=clock.expression(),
        **fields,
    ):
        return
    if not charge.meters:
        return
    locked = Meter.objects.filter(key__in=charge.meters).select_for_update(no_key=True)
    # In the same order as `lock_meters`, whatever the database's collation.
    before = {meter.key: meter for meter in locked.order_by(Collate("key", "C"))}
    _warn_if_crossed(charge, before, cost, tokens)
    Meter.objects.filter(key__in=charge.meters).update(
        cost=F("cost") + cost,
        cost_reserved=F("cost_reserved") - charge.cost_reserved,
        tokens=F("tokens") + tokens,
        tokens_reserved=F("tokens_reserved") - charge.tokens_reserved,
    )
    if cost > charge.cost_reserved:
        detail = f"It cost {caps.dollars(cost)}, though its worst case was {caps.dollars(charge.cost_reserved)}."
        events.log(charge.run_id, "budget.overrun", charge.step_key, detail=detail)
    wake_waiting(charge.meters)


def estimate(charge: Charge, outcome: str, **fields: Any) -> None:
    """For a call that may have been billed, for nobody knows how much: its reservation becomes its cost."""
    book(charge, outcome, charge.cost_reserved, charge.tokens_reserved, status=Charge.Status.ESTIMATED, **fields)


def wake_waiting(meters: list[str]) -> None:
    waiting = Wait.objects.filter(reason=Reason.SETTLING, topic__in=meters, due_at__gt=clock.expression())
    waits.schedule(waiting, most=WOKEN_AT_ONCE)


def book_lost() -> None:
    for charge in prepared.select(Charge, LOST, [LOST_PER_SWEEP]):
        with transaction.atomic():
            estimate(charge, Charge.Outcome.LOST, detail="Its worker was lost before the outcome was recorded.")


def left_for(step: LiveStep) -> dict[str, Any]:
    """What a checkpoint records: the room under the tightest cap on money, and on tokens. None is no cap."""
    members, now = members_of(step.session), step.journal.now
    meters = Meter.objects.in_bulk(caps.meter_keys(members, now))
    binding = caps.binding(members, caps.policies_of(members), meters, now)
    bound = [cap for cap in binding if cap.name != "tokens_per_step" and not cap.is_shared]
    cost, tokens = (
        min((cap.left for cap in bound if cap.unit == unit and cap.left is not None), default=None)
        for unit in (COST, TOKENS)
    )
    return {"cost": None if cost is None else caps.plain(cost), "tokens": tokens}


def _warn_if_crossed(charge: Charge, before: dict[str, Meter], cost: Decimal, tokens: int) -> None:
    """Only the charge that crosses the line logs it, so it is said once. `before` holds its meters, locked."""
    if not (cost or tokens) or charge.run_id is None:
        return
    members = caps.lineage(Run.objects.only("agent", "policy", "parent", "tenant", "chain_id").get(id=charge.run_id))
    for cap in caps.binding(members, caps.policies_of(members), before, charge.at):
        if cap.limit is None or cap.unit not in (COST, TOKENS) or cap.name == "tokens_per_step":
            continue
        used = cap.used + (cost if cap.unit == COST else tokens)
        if cap.used < WARNING_SHARE * cap.limit <= used:
            share = f"{WARNING_SHARE:.0%} of its cap" if cap.is_shared else f"{cap.show(used)} of {cap.show(cap.limit)}"
            detail = f"{cap.label} has reached {share} (policy {cap.policy})."
            events.log(charge.run_id, "budget.warning", charge.step_key, cap=cap.name, detail=detail)
