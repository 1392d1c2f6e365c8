"""Reserves a call's worst case before it starts, and books it once afterwards."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import F, Sum

from waypost.runs.budgets import caps
from waypost.runs.budgets.caps import COST, TOKENS, Amount, Cap, Member, Policies
from waypost.runs.database import clock, prepared
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.session import Session
from waypost.runs.models import BudgetPolicy, Charge, Meter, Run
from waypost.runs.state import events
from waypost.runs.text import clean

# Of the calls that wait for room, how many try again each time that some comes free.
WOKEN_AT_ONCE = 10
LOST_PER_SWEEP = 200
LOST = "status = 'reserved' AND epoch IS DISTINCT FROM (SELECT epoch FROM waypost_run WHERE id = run_id) LIMIT %s"
FREE = Decimal(0)
WARNING_SHARE = Decimal("0.8")

ITS_METERS = f"key = {prepared.any_of('%(meters)s', 'text')}"
RESERVE = f"""
WITH meter AS (
    UPDATE waypost_meter SET cost_reserved = cost_reserved + %(cost)s, tokens_reserved = tokens_reserved + %(tokens)s
    WHERE {ITS_METERS}
)
INSERT INTO waypost_charge (
    run_id, agent, tenant, step_key, attempt, epoch, meters, policy_revision, kind, name, model, provider,
    cost_reserved, tokens_reserved, at, status, outcome, detail, refused_answer, cost, input_tokens, output_tokens
) VALUES (
    %(run)s, %(agent)s, %(tenant)s, %(key)s, %(attempt)s, %(epoch)s, %(meters)s::text[], %(revision)s, %(kind)s,
    %(name)s, %(model)s, %(provider)s, %(cost)s, %(tokens)s, %(at)s, 'reserved', '', '', '', 0, 0, 0
) RETURNING {prepared.columns(Charge)}
"""
# The meters are locked in the same order as by `lock_meters`, whatever the database's collation.
BOOK = f"""
WITH charge AS (
    UPDATE waypost_charge
    SET status = %(status)s, outcome = %(outcome)s, detail = %(detail)s, refused_answer = %(refused_answer)s,
        cost = %(cost)s, input_tokens = %(input)s, output_tokens = %(output)s,
        ended_at = statement_timestamp() + %(offset)s
    WHERE id = %(id)s AND ended_at IS NULL
    RETURNING cost AS spent, cost_reserved AS cost_freed, input_tokens + output_tokens AS used,
              tokens_reserved AS tokens_freed
), locked AS MATERIALIZED (
    SELECT key AS held FROM waypost_meter WHERE {ITS_METERS} AND EXISTS (SELECT FROM charge)
    ORDER BY key COLLATE "C" FOR NO KEY UPDATE
)
UPDATE waypost_meter
SET cost = cost + spent, cost_reserved = cost_reserved - cost_freed,
    tokens = tokens + used, tokens_reserved = tokens_reserved - tokens_freed
FROM charge WHERE key = ANY(ARRAY(SELECT held FROM locked)) RETURNING {prepared.columns(Meter)}
"""
# It passes over locked waits, so it is safe under any other lock.
WAKE_WAITING = f"""
UPDATE waypost_wait SET due_at = statement_timestamp() + %(offset)s WHERE id = ANY(ARRAY(
    SELECT id FROM waypost_wait
    WHERE closed_at IS NULL AND reason = 'settling' AND topic = {prepared.any_of("%(meters)s", "text")}
      AND due_at - statement_timestamp() > %(offset)s
    ORDER BY opened_at, id LIMIT {WOKEN_AT_ONCE} FOR NO KEY UPDATE SKIP LOCKED
))"""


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


def reserve(
    step: LiveStep, cost: Decimal, tokens: int = 0, *, kind: str, name: str, model: str = "", provider: str = ""
) -> Charge:
    """Inside a journal transaction, which holds the meters from the check until the reservation is committed."""
    run, now, cost = step.session.run, step.journal.now, caps.rounded_up(cost)
    members = members_of(step.session)
    keys = caps.meter_keys(members, now) if cost or tokens else []
    if keys:
        meters, policies = caps.lock_meters(keys), caps.policies_of(members)
        step.session.memo["policies"] = policies
        note_revision(run, policies.by_id[run.policy_id])
        bound = [_with_step_use(cap, step) for cap in caps.binding(members, policies, meters, now)]
        require_room([(cap, cost if cap.unit == COST else tokens) for cap in bound if cap.unit in (COST, TOKENS)])
    whose = {"run": run.id, "agent": run.agent, "tenant": run.tenant, "epoch": run.epoch}
    call = {"key": step.key, "attempt": step.attempt, "kind": str(kind), "name": name, "model": model, "at": now}
    terms = {"provider": provider, "meters": keys, "revision": run.policy_revision, "cost": cost, "tokens": tokens}
    return prepared.instance(Charge, prepared.rows(RESERVE, whose | call | terms)[0])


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
    charge: Charge,
    outcome: str,
    cost: Decimal = FREE,
    input_tokens: int = 0,
    output_tokens: int = 0,
    *,
    status: str = Charge.Status.SETTLED,
    detail: str = "",
    refused_answer: str = "",
    session: Session | None = None,
) -> list[Cap]:
    """Inside a transaction. Does nothing if the charge is booked already. Returns the caps that it has added to.

    A booking refuses nothing, so the `session` that made the reservation need not read the policies again.
    """
    cost, tokens = caps.rounded_up(cost), input_tokens + output_tokens
    words = {"status": str(status), "outcome": str(outcome), "detail": clean(detail), "refused_answer": refused_answer}
    amounts = {"cost": cost, "input": input_tokens, "output": output_tokens}
    values = {"id": charge.id, "meters": charge.meters, "offset": clock.offset} | words | amounts
    # Before the meters are locked, which other runs wait for.
    terms = _terms_of(charge.run_id, session) if charge.run_id and (cost or tokens) else None
    if not (meters := caps.meters_in(prepared.rows(BOOK, values))):
        return []
    bound = list(caps.binding(*terms, meters, charge.at)) if terms else []
    _warn_if_crossed(charge, bound, cost, tokens)
    if cost > charge.cost_reserved:
        detail = f"It cost {caps.dollars(cost)}, though its worst case was {caps.dollars(charge.cost_reserved)}."
        events.log(charge.run_id, "budget.overrun", charge.step_key, detail=detail)
    wake_waiting(charge.meters)
    return bound


def _terms_of(run_id: UUID, session: Session | None) -> tuple[list[Member], Policies]:
    members = members_of(session) if session else caps.lineage(prepared.get(Run, run_id))
    return members, (session.memo.get("policies") if session else None) or caps.policies_of(members)


def estimate(charge: Charge, outcome: str, **fields: Any) -> list[Cap]:
    """For a call that may have been billed, for nobody knows how much: its reservation becomes its cost."""
    return book(charge, outcome, charge.cost_reserved, charge.tokens_reserved, status=Charge.Status.ESTIMATED, **fields)


def wake_waiting(meters: list[str]) -> None:
    prepared.rows(WAKE_WAITING, {"meters": meters, "offset": clock.offset})


def book_lost() -> None:
    for charge in prepared.select(Charge, LOST, [LOST_PER_SWEEP]):
        with transaction.atomic():
            estimate(charge, Charge.Outcome.LOST, detail="Its worker was lost before the outcome was recorded.")


def left_for(step: LiveStep, binding: Sequence[Cap] = ()) -> dict[str, Any]:
    """What a checkpoint records: the room under the tightest cap on money, and on tokens. None is no cap.

    The caps that a booking has just returned need not be read again, unless their day has ended during the call.
    """
    members, now = members_of(step.session), step.journal.now
    if not binding or any(cap.renews_at and cap.renews_at <= now for cap in binding):
        meters = {one.key: one for one in prepared.select(Meter, ITS_METERS, {"meters": caps.meter_keys(members, now)})}
        binding = list(caps.binding(members, caps.policies_of(members), meters, now))
    bound = [cap for cap in binding if cap.name != "tokens_per_step" and not cap.is_shared]
    cost, tokens = (
        min((cap.left for cap in bound if cap.unit == unit and cap.left is not None), default=None)
        for unit in (COST, TOKENS)
    )
    return {"cost": None if cost is None else caps.plain(cost), "tokens": tokens}


def _warn_if_crossed(charge: Charge, bound: list[Cap], cost: Decimal, tokens: int) -> None:
    """Only the charge that crosses the line logs it, so it is said once. Its meters are locked, and include it."""
    for cap in bound:
        if cap.limit is None or cap.unit not in (COST, TOKENS) or cap.name == "tokens_per_step":
            continue
        used = cap.used
        if used - (cost if cap.unit == COST else tokens) < WARNING_SHARE * cap.limit <= used:
            share = f"{WARNING_SHARE:.0%} of its cap" if cap.is_shared else f"{cap.show(used)} of {cap.show(cap.limit)}"
            detail = f"{cap.label} has reached {share} (policy {cap.policy})."
            events.log(charge.run_id, "budget.warning", charge.step_key, cap=cap.name, detail=detail)
