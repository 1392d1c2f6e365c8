"""Reserves a call's worst case before it starts, and books it once afterwards.

Each is one statement, which commits by itself as long as the call just fits and nobody has to be told. Otherwise its
fence refuses, and it is sent again with `has_locks`, in a transaction that has read the terms and does the rest.
"""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from django.db import transaction
from django.db.models import F, Sum

from waypost.runs.budgets import caps, terms
from waypost.runs.budgets.caps import COST, TOKENS, Amount, Cap, Member, Policies
from waypost.runs.budgets.terms import NO_TERMS, PER_STEP, UNITS, WARNING_SHARE, Terms, bound
from waypost.runs.database import clock, prepared
from waypost.runs.engine.journal import NOW, fence
from waypost.runs.engine.live_step import ONE_MORE, LiveStep, record
from waypost.runs.engine.session import Session
from waypost.runs.models import BudgetPolicy, Charge, Meter, Run
from waypost.runs.state import events
from waypost.runs.text import clean

# Of the calls that wait for room, how many try again each time that some comes free.
WOKEN_AT_ONCE = 10
LOST_PER_SWEEP = 200
LOST = "status = 'reserved' AND epoch IS DISTINCT FROM (SELECT epoch FROM waypost_run WHERE id = run_id) LIMIT %s"
UNDER_WAY = "run_id = %s AND step_key = %s AND status = 'reserved' ORDER BY id DESC LIMIT 1"
FREE = Decimal(0)


def _least_room(unit: str) -> str:
    """Not below zero, and null if nothing is capped."""
    most = bound(f"shown {unit}")
    return f"least(min({most} - least({unit} + {unit}_reserved, {most})), %({unit}_left)s::numeric) AS {unit}"


AMOUNTS = "key, cost, cost_reserved, tokens, tokens_reserved"
# Midnight may pass while a transaction waits for the meters of the day before.
ON_ITS_DAY = "least(now, %(until)s::timestamptz - interval '1 microsecond')"
IS_LOCKED = "key = ANY(ARRAY(SELECT key FROM locked))"
BOOK_PARTS = f"""charge AS (
    UPDATE waypost_charge
    SET status = %(booked_as)s, outcome = %(outcome)s, detail = %(detail)s, refused_answer = %(refused_answer)s,
        cost = %(cost)s, input_tokens = %(input_tokens)s, output_tokens = %(output_tokens)s, ended_at = {NOW}
    WHERE id = %(charge)s AND ended_at IS NULL AND EXISTS (SELECT FROM fence)
    RETURNING cost_reserved AS cost_freed, tokens_reserved AS tokens_freed
), booked AS (
    UPDATE waypost_meter
    SET cost = cost + %(cost)s, cost_reserved = cost_reserved - cost_freed,
        tokens = tokens + %(tokens)s, tokens_reserved = tokens_reserved - tokens_freed
    FROM charge WHERE {IS_LOCKED} RETURNING {AMOUNTS}
)"""
# The sweeper holds no run's lock, so it takes the charge before the meters, as pruning does.
CHARGE_FIRST = "AND EXISTS (SELECT FROM waypost_charge WHERE id = %(charge)s FOR NO KEY UPDATE)"
BOOK = f"""WITH {terms.locked(prepared.columns(Meter), CHARGE_FIRST)}
fence AS (SELECT count(*) FROM locked), {BOOK_PARTS}
SELECT {prepared.columns(Meter)} FROM locked WHERE EXISTS (SELECT FROM charge)"""
# What `left_for` would give after the booking.
BUDGET_LEFT = f"""|| (
    SELECT jsonb_build_object('budget_left', jsonb_build_object(
        'cost', round(cost, greatest(min_scale(cost), 2))::text, 'tokens', tokens
    )) FROM (SELECT {_least_room(COST)}, {_least_room(TOKENS)} FROM booked) AS tightest
)"""
# It passes over locked waits, so it is safe under any other lock.
WAKE_WAITING = f"""
UPDATE waypost_wait SET due_at = statement_timestamp() + %(offset)s WHERE id = ANY(ARRAY(
    SELECT id FROM waypost_wait
    WHERE closed_at IS NULL AND reason = 'settling' AND topic = {prepared.any_of("%(meters)s", "text")}
      AND due_at - statement_timestamp() > %(offset)s
    ORDER BY opened_at, id LIMIT {WOKEN_AT_ONCE} FOR NO KEY UPDATE SKIP LOCKED
))"""


def _fence(condition: str, changes: str = "") -> str:
    """Locks the run, then its meters. Counting them makes that happen first, while the run's row is unchanged."""
    owned = "SELECT FROM waypost_run WHERE id = %(run)s AND epoch = %(epoch)s FOR NO KEY UPDATE"
    has_all = "(SELECT count(*) FROM locked) = cardinality(%(meters)s::text[])"
    condition = f"AND {has_all} AND ((SELECT %(has_locks)s::bool) OR {condition})"
    return fence(changes, condition, terms.locked(f"{AMOUNTS}, raised, awaited_until", f"AND EXISTS ({owned})"))


def reserving(condition: str = "", parts: str = "") -> str:
    """The statement for `reserve`. Further parts may select from `fence` and `charge`."""
    fits = terms.hold_if(" AND ".join(f"{one} + {one}_reserved + %({one})s <= {bound(f'most {one}')}" for one in UNITS))
    return f"""{_fence(f"{terms.POLICIES_HOLD} AND {fits} {condition}")}, meter AS (
    UPDATE waypost_meter SET cost_reserved = cost_reserved + %(cost)s, tokens_reserved = tokens_reserved + %(tokens)s
    WHERE {IS_LOCKED} AND EXISTS (SELECT FROM fence)
), charge AS (
    INSERT INTO waypost_charge (
        run_id, agent, tenant, step_key, attempt, epoch, meters, policy_revision, kind, name, model, provider,
        cost_reserved, tokens_reserved, at, status, outcome, detail, refused_answer, cost, input_tokens, output_tokens
    ) SELECT id, %(agent)s, %(tenant)s, %(key)s, %(attempt)s, %(epoch)s, %(meters)s::text[], %(revision)s, %(kind)s,
        %(charged)s, %(model)s, %(provider)s, %(cost)s, %(tokens)s, {ON_ITS_DAY}, 'reserved', '', '', '', 0, 0, 0
    FROM fence RETURNING {prepared.columns(Charge)}
){parts} SELECT fence.*, charge.* FROM fence, charge"""


def finishing(condition: str, parts: str) -> str:
    """The statement for `LiveStep.finish` that also makes a `Booking`."""
    warns_nobody = " AND ".join(f"{one} + %({one})s < {bound(f'warning {one}')}" for one in UNITS)
    tells_nobody = terms.hold_if(f"{warns_nobody} AND awaited_until <= {NOW}")
    return f"""{_fence(f"{tells_nobody} {condition}", ONE_MORE)},
{BOOK_PARTS}, {record(BUDGET_LEFT)}{parts} SELECT * FROM fence"""


RESERVE = reserving()


class Shortfall(Exception):
    """The call does not fit this cap. Nothing was reserved."""

    def __init__(self, cap: Cap, needed: Amount) -> None:
        self.cap = cap
        self.needed = needed

    @property
    def is_passing(self) -> bool:
        """Whether it would fit but for the reservations of other calls, which mostly cost less."""
        return self.cap.limit is not None and self.cap.used + self.needed <= self.cap.limit


def require_room(needs: list[tuple[Cap, Amount]]) -> None:
    short = [Shortfall(cap, needed) for cap, needed in needs if needed and cap.left is not None and needed > cap.left]
    if short:
        raise min(short, key=lambda one: one.is_passing)


def make_room(step: LiveStep, cost: Decimal, tokens: int = 0) -> Terms | None:
    """Inside a journal transaction, which holds the meters from this check until the reservation is committed."""
    if not (cost or tokens):
        return None
    run, found = step.session.run, terms.lock(step)
    note_revision(run, found.policies.by_id[run.policy_id])
    needed: dict[str, Amount] = {COST: caps.rounded_up(cost), TOKENS: tokens}
    require_room([(_with_step_use(cap, step), needed[cap.unit]) for cap in found.caps])
    return found


def reserve(
    step: LiveStep, under: Terms | None, cost: Decimal, tokens: int = 0, *, sql: str = RESERVE, **values: Any
) -> Charge | None:
    """None if the fence refuses. Unless `make_room` has just checked it, this must be the call's first charge."""
    run, has_locks = step.session.run, step.journal.is_in_transaction
    if not has_locks and (under is None or tokens > under.tokens_per_step):
        return None
    whose = {"agent": run.agent, "tenant": run.tenant, "revision": run.policy_revision, "has_locks": has_locks}
    call = {
        "key": step.key,
        "kind": step.kind,
        "attempt": step.attempt,
        "cost": caps.rounded_up(cost),
        "tokens": tokens,
    }
    row = step.journal.returning(sql, values | (under.values if under else NO_TERMS) | whose | call)
    if row == ():
        return step.journal.read(lambda: prepared.select(Charge, UNDER_WAY, [run.id, step.key]))[0]
    return prepared.instance(Charge, row) if row else None


def note_revision(run: Run, policy: BudgetPolicy) -> None:
    if run.policy_revision != policy.revision:
        Run.objects.filter(id=run.id).update(policy_revision=policy.revision)
        detail = f"Its budget policy {policy} changed from revision {run.policy_revision} to {policy.revision}."
        events.log(run.id, "version.changed", what="policy", detail=detail)
        run.policy_revision = policy.revision


def _with_step_use(cap: Cap, step: LiveStep) -> Cap:
    if cap.name != PER_STEP or cap.limit is None:
        return cap
    earlier = Charge.objects.filter(run_id=step.session.run.id, step_key=step.key)
    used = earlier.aggregate(all=Sum(F("input_tokens") + F("output_tokens"), default=0))["all"]
    unbooked = earlier.filter(status=Charge.Status.RESERVED).aggregate(all=Sum("tokens_reserved", default=0))["all"]
    return replace(cap, used=int(used), reserved=int(unbooked))


@dataclass(frozen=True)
class Booking:
    charge: Charge
    outcome: str
    cost: Decimal = FREE
    input_tokens: int = 0
    output_tokens: int = 0
    status: str = Charge.Status.SETTLED
    detail: str = ""
    refused_answer: str = ""

    @classmethod
    def estimate(cls, charge: Charge, outcome: str, **words: str) -> "Booking":
        """For a call that may have been billed, for nobody knows how much: its reservation becomes its cost."""
        return cls(charge, outcome, charge.cost_reserved, charge.tokens_reserved, 0, Charge.Status.ESTIMATED, **words)

    @property
    def amounts(self) -> dict[str, Amount]:
        return {COST: caps.rounded_up(self.cost), TOKENS: self.input_tokens + self.output_tokens}

    @property
    def values(self) -> dict[str, Any]:
        whose = {"charge": self.charge.id, "meters": self.charge.meters}
        counts = {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens}
        words = {"outcome": str(self.outcome), "detail": clean(self.detail), "refused_answer": self.refused_answer}
        return whose | self.amounts | counts | words | {"booked_as": str(self.status)}

    def write(self, session: Session | None = None) -> None:
        """Inside a transaction. Does nothing if the charge is booked already."""
        members, policies = [], None
        # Before the meters are locked, which other runs wait for.
        if run_id := self.charge.run_id:
            members = terms.members_of(session) if session else caps.lineage(prepared.get(Run, run_id))
            policies = _policies_at_reservation(session) or caps.policies_of(members)
        if meters := caps.meters_in(prepared.rows(BOOK, self.values | {"offset": clock.offset})):
            self._tell(members, policies, meters)

    def finish(self, step: LiveStep, output: bytes, **options: Any) -> None:
        """Books it in the statement that finishes the call. Outside a transaction, that may leave both undone."""
        session, has_locks = step.session, step.journal.is_in_transaction
        under = terms.remembered(session)
        if has_locks:
            under = terms.lock(step, self.charge.meters, _policies_at_reservation(session))
        elif not under or under.values["meters"] != self.charge.meters or self.cost > self.charge.cost_reserved:
            return
        # The meter of a day that has begun during the call is not among those booked.
        left = _tightest([cap for cap in under.caps if cap.meter not in self.charge.meters])
        options |= {f"{unit}_left": amount for unit, amount in left.items()}
        step.finish(output, has_locks=has_locks, **options | under.values | self.values)
        if has_locks:
            self._tell(terms.members_of(session), under.policies, under.meters)

    def _tell(self, members: list[Member], policies: Policies | None, meters: dict[str, Meter]) -> None:
        """The meters are locked, and are given as they were before."""
        charge, amounts = self.charge, self.amounts
        for cap in caps.binding(members, policies, meters, charge.at) if policies else ():
            if cap.limit is not None and cap.unit in amounts and cap.name != PER_STEP:
                _warn_if_crossed(charge, cap, cap.used + amounts[cap.unit])
        if (cost := amounts[COST]) > charge.cost_reserved:
            detail = f"It cost {caps.dollars(cost)}, though its worst case was {caps.dollars(charge.cost_reserved)}."
            events.log(charge.run_id, "budget.overrun", charge.step_key, detail=detail)
        wake_waiting(charge.meters)


def _policies_at_reservation(session: Session | None) -> Policies | None:
    """A booking refuses nothing, so the pass that made the reservation need not read them again."""
    under = terms.remembered(session) if session else None
    return under.policies if under else None


def wake_waiting(meters: list[str]) -> None:
    prepared.rows(WAKE_WAITING, {"meters": meters, "offset": clock.offset})


def book_lost() -> None:
    for charge in prepared.select(Charge, LOST, [LOST_PER_SWEEP]):
        with transaction.atomic():
            detail = "Its worker was lost before the outcome was recorded."
            Booking.estimate(charge, Charge.Outcome.LOST, detail=detail).write()


def left_for(step: LiveStep) -> dict[str, Any]:
    """What a checkpoint records: the room under the tightest cap on money, and on tokens. None is no cap."""
    members, now = terms.members_of(step.session), step.journal.now
    meters = prepared.select(Meter, terms.ITS_METERS, {"meters": caps.meter_keys(members, now)})
    binding = caps.binding(members, caps.policies_of(members), {one.key: one for one in meters}, now)
    cost, tokens = _tightest(list(binding)).values()
    return {"cost": None if cost is None else caps.plain(cost), "tokens": tokens}


def _tightest(binding: list[Cap]) -> dict[str, Amount | None]:
    shown = [(cap.unit, cap.left) for cap in binding if cap.name != PER_STEP and not cap.is_shared]
    return {unit: min((left for of, left in shown if of == unit and left is not None), default=None) for unit in UNITS}


def _warn_if_crossed(charge: Charge, cap: Cap, used: Amount) -> None:
    """Only the charge that crosses the line logs it, so it is said once."""
    assert cap.limit is not None
    if cap.used < WARNING_SHARE * cap.limit <= used:
        share = f"{WARNING_SHARE:.0%} of its cap" if cap.is_shared else f"{cap.show(used)} of {cap.show(cap.limit)}"
        detail = f"{cap.label} has reached {share} (policy {cap.policy})."
        events.log(charge.run_id, "budget.warning", charge.step_key, cap=cap.name, detail=detail)
