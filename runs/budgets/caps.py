"""Which caps bind a run, and how much of each is used."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import ROUND_CEILING, Decimal
from typing import Any
from uuid import UUID

from django.db.models import F, Sum

from waypost.runs.control.lookup import SUBTREE
from waypost.runs.database import clock, prepared, sql
from waypost.runs.durations import in_words
from waypost.runs.models import BudgetPolicy, Meter, Run
from waypost.runs.models.budget import run_meter

COST, TOKENS, STEPS, SECONDS = "cost", "tokens", "steps", "seconds"
# Each cap's unit. A policy holds the limit in the field `max_` and the name.
CAPS = {
    "cost_per_run": COST,
    "cost_per_day": COST,
    "cost_per_month": COST,
    "tokens_per_run": TOKENS,
    "tokens_per_step": TOKENS,
    "steps": STEPS,
    "duration": SECONDS,
}
SMALLEST = Decimal("1e-9")
OF_TENANT = "tenant "

# The no-op update locks a meter that exists.
LOCK_METERS = f"""
INSERT INTO waypost_meter (key, run_id)
SELECT key, CASE WHEN key LIKE 'run %%' THEN substr(key, 5)::uuid END FROM unnest((SELECT %s::text[])) AS key
ON CONFLICT (key) DO UPDATE SET key = excluded.key RETURNING {prepared.columns(Meter)}
"""
POLICIES = f"""
SELECT {prepared.columns(BudgetPolicy)}, of_tenant, EXISTS (SELECT FROM waypost_tenant)
FROM waypost_budgetpolicy, (SELECT (SELECT policy_id FROM waypost_tenant WHERE name = %(tenant)s) AS of_tenant) AS own
WHERE id = ANY((SELECT %(policies)s::bigint[]) || of_tenant)
"""
ANCESTOR = "SELECT agent, policy_id, parent_id, coalesce(chain_id, id) FROM waypost_run WHERE id = %s"

STEPS_IN_SUBTREE = f"""{SUBTREE}
SELECT sum(steps_done)::bigint + (SELECT steps_before FROM waypost_run WHERE id = %(owner)s),
       coalesce(sum(greatest(steps_granted - steps_done, 0)), 0)::bigint
FROM tree LEFT JOIN waypost_meter ON run_id = id AND granted_epoch = epoch AND id IS DISTINCT FROM %(asking)s::uuid
"""

Amount = Decimal | int


@dataclass(frozen=True)
class Cap:
    name: str
    label: str
    used: Amount
    reserved: Amount
    # None if there is no such cap, and only the use is counted.
    limit: Amount | None
    # The run whose policy sets it: the one asked about, or an ancestor.
    run: UUID
    policy: BudgetPolicy
    meter: str
    raised: bool = False
    renews_at: datetime | None = None
    # An agent's day or month, once there are tenants: what is used of it tells of their runs.
    is_shared: bool = False

    @property
    def unit(self) -> str:
        return CAPS[self.name]

    @property
    def left(self) -> Amount | None:
        return None if self.limit is None else max(self.limit - self.used - self.reserved, 0)

    def show(self, amount: Amount) -> str:
        if self.unit == SECONDS:
            return in_words(timedelta(seconds=int(amount)))
        return dollars(amount) if self.unit == COST else f"{amount:,} {self.unit[: -1 if amount == 1 else None]}"


@dataclass(frozen=True)
class Member:
    """What never changes about a run or one of its ancestors."""

    id: UUID
    agent: str
    policy_id: int
    tenant: str
    # The runs of a chain share the meter of its first.
    meter: str


@dataclass(frozen=True)
class Policies:
    """Those of a run, its ancestors and its tenant, as of one moment."""

    by_id: dict[int, BudgetPolicy]
    of_tenant: BudgetPolicy | None
    has_tenants: bool
    # What `POLICIES` was given, and all that it gave.
    values: dict[str, Any]


def rounded_up(cost: Decimal) -> Decimal:
    return cost.quantize(SMALLEST, ROUND_CEILING)


def plain(amount: Amount) -> str:
    """Every digit that counts, and at least the cents."""
    whole, _, fraction = f"{Decimal(amount):f}".partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}"


def dollars(amount: Amount) -> str:
    return f"${plain(amount)}"


def meter_of(run: Run) -> str:
    return run_meter(run.chain_start_id)


def lineage(run: Run) -> list[Member]:
    """From the root down to this run."""
    members, parent = [Member(run.id, run.agent, run.policy_id, run.tenant, meter_of(run))], run.parent_id
    while parent:
        [(agent, policy, above, chain)] = prepared.rows(ANCESTOR, [parent])
        members.insert(0, Member(parent, agent, policy, run.tenant, run_meter(chain)))
        parent = above
    return members


def periods(owner: str, now: datetime, kind: str = "") -> dict[str, tuple[str, datetime]]:
    """The meter of each periodic cap, and when the next one starts."""
    today = now.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    next_month = (today.replace(day=1) + timedelta(days=32)).replace(day=1)
    return {
        "cost_per_day": (f"{kind}day {today:%Y-%m-%d} {owner}", today + timedelta(days=1)),
        "cost_per_month": (f"{kind}month {today:%Y-%m} {owner}", next_month),
    }


def tenant_periods(tenant: str, now: datetime) -> dict[str, tuple[str, datetime]]:
    return periods(tenant, now, OF_TENANT) if tenant else {}


def end_of_day(now: datetime) -> datetime:
    return periods("", now)["cost_per_day"][1]


def meter_keys(members: list[Member], now: datetime) -> list[str]:
    """A call counts for its run, every ancestor, and the day and month of their tenant and each of their agents."""
    periodic = {key for member in members for key, _ in periods(member.agent, now).values()}
    periodic |= {key for key, _ in tenant_periods(members[0].tenant, now).values()}
    return sorted(periodic | {member.meter for member in members})


def lock_meters(keys: Iterable[str]) -> dict[str, Meter]:
    return meters_in(prepared.rows(LOCK_METERS, [sorted(keys)]))


def meters_in(rows: list[tuple[Any, ...]]) -> dict[str, Meter]:
    return {meter.key: meter for meter in (prepared.instance(Meter, row) for row in rows)}


def steps_in(owner: UUID, asking: UUID | None = None) -> tuple[int, int]:
    """Steps that a run and its descendants have made, and those that the others' workers may make unasked."""
    done, granted = sql.rows(STEPS_IN_SUBTREE, {"owner": owner, "asking": asking})[0]
    return done, granted


def policies_of(members: list[Member]) -> Policies:
    whose = {"tenant": members[0].tenant, "policies": [member.policy_id for member in members]}
    rows = prepared.rows(f"SELECT seen.*, seen::text FROM ({POLICIES}) AS seen ORDER BY id", whose)
    by_id = {policy.id: policy for policy in (prepared.instance(BudgetPolicy, row[:-3]) for row in rows)}
    of_tenant, has_tenants, _ = rows[0][-3:]
    return Policies(by_id, by_id.get(of_tenant), has_tenants, whose | {"seen": "".join(row[-1] for row in rows)})


def binding(members: list[Member], policies: Policies, meters: dict[str, Meter], now: datetime) -> Iterator[Cap]:
    """Outermost first. The use of `steps` and `tokens_per_step` is not on a meter, and is left at zero."""
    seen: set[object] = set()
    if policies.of_tenant:
        for name, (key, renews_at) in tenant_periods(tenant := members[0].tenant, now).items():
            yield _cap(name, f" of tenant {tenant}", members[-1], policies.of_tenant, key, meters, renews_at)
    for member in members:
        policy = policies.by_id[member.policy_id]
        # A child under the policy of an ancestor shares that ancestor's caps, and has no second set.
        if policy.id not in seen:
            for name in ("cost_per_run", "tokens_per_run", "tokens_per_step", "steps"):
                whose = "" if member is members[-1] else f" of {member.agent} {str(member.id)[:8]}"
                yield _cap(name, whose, member, policy, member.meter, meters)
        if (policy.id, member.agent) not in seen:
            for name, (key, renews_at) in periods(member.agent, now).items():
                cap = _cap(name, f" of agent {member.agent}", member, policy, key, meters, renews_at)
                yield replace(cap, is_shared=True) if policies.has_tenants and cap.limit is not None else cap
        seen |= {policy.id, (policy.id, member.agent)}


def _cap(
    name: str,
    whose: str,
    member: Member,
    policy: BudgetPolicy,
    key: str,
    meters: dict[str, Meter],
    renews_at: datetime | None = None,
) -> Cap:
    meter, limit, unit = meters.get(key), getattr(policy, f"max_{name}"), CAPS[name]
    raised = meter and limit is not None and Decimal(meter.raised.get(name, 0)) > limit
    if meter and raised:
        limit = (Decimal if unit == COST else int)(meter.raised[name])
    if meter and name == "cost_per_run" and meter.max_cost is not None:
        limit = meter.max_cost if limit is None else min(limit, meter.max_cost)
    used, reserved = (Decimal(0), Decimal(0)) if unit == COST else (0, 0)
    if meter and name not in ("steps", "tokens_per_step"):
        used, reserved = getattr(meter, unit), getattr(meter, f"{unit}_reserved")
    label = name.replace("_", " ").capitalize() + whose
    return Cap(name, label, used, reserved, limit, member.id, policy, key, bool(raised), renews_at)


def usage(run: Run) -> list[Cap]:
    """Every cap that binds the run, its ancestors' included. Cost, tokens and steps are listed even with no limit."""
    members, now = lineage(run), clock.now()
    meters, policies = Meter.objects.in_bulk(meter_keys(members, now)), policies_of(members)
    found = []
    for cap in binding(members, policies, meters, now):
        if cap.limit is not None or cap.name in ("cost_per_run", "tokens_per_run", "steps"):
            found.append(replace(cap, **_counted_elsewhere(cap, run)))
    elapsed, allowed = (int((end - run.created_at).total_seconds()) for end in (run.ended_at or now, run.deadline))
    return [
        *found,
        Cap("duration", "Duration", elapsed, 0, allowed, run.id, policies.by_id[run.policy_id], run_meter(run.id)),
    ]


def _counted_elsewhere(cap: Cap, run: Run) -> dict[str, Any]:
    if cap.name == "steps":
        return {"used": steps_in(cap.run)[0]}
    if cap.name == "tokens_per_step":
        by_step = run.charges.values("step_key").annotate(total=Sum(F("input_tokens") + F("output_tokens")))
        return {"used": int(by_step.order_by("-total").values_list("total", flat=True).first() or 0)}
    return {}
