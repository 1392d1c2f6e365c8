"""A run's caps as its pass last read them. The statements that reserve and book check them, and so need no read."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from waypost.runs.budgets import caps
from waypost.runs.budgets.caps import COST, TOKENS, Cap, Member, Policies
from waypost.runs.database import prepared
from waypost.runs.engine.journal import NOW
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.session import Session
from waypost.runs.models import Meter

PER_STEP = "tokens_per_step"
UNITS = (COST, TOKENS)
WARNING_SHARE = Decimal("0.8")
ITS_METERS = f"key = {prepared.any_of('%(meters)s', 'text')}"


def locked(columns: str, condition: str = "") -> str:
    """In the same order as `lock_meters`, whatever the database's collation."""
    return f"""locked AS MATERIALIZED (
    SELECT {columns} FROM waypost_meter WHERE {ITS_METERS} {condition}
    ORDER BY key COLLATE "C" FOR NO KEY UPDATE
), """


def bound(name: str) -> str:
    """One of `_bounds`, for the meter `key`. Null where it has none."""
    return f"(%(bounds)s::jsonb -> key ->> '{name}')::numeric"


def hold_if(condition: str) -> str:
    """That they are still in force on the `locked` meters, and that no meter fails the condition."""
    return f"""{NOW} < %(until)s AND NOT EXISTS (
    SELECT FROM locked WHERE raised <> %(bounds)s::jsonb -> key -> 'raised' OR NOT ({condition})
)"""


POLICIES_HOLD = f"{prepared.as_text(caps.POLICIES)} = %(seen)s"
# In the place of `Terms.values`, for a call that costs nothing.
NO_TERMS: dict[str, Any] = {"meters": [], "bounds": "{}", "until": None, "policies": [], "seen": ""}


@dataclass(frozen=True)
class Terms:
    policies: Policies
    meters: dict[str, Meter]
    # Those on money and tokens.
    caps: list[Cap]
    # For the statements above.
    values: dict[str, Any]

    @property
    def tokens_per_step(self) -> Decimal | float:
        return min((cap.limit for cap in self.caps if cap.name == PER_STEP and cap.limit is not None), default=2**63)


def members_of(session: Session) -> list[Member]:
    if "lineage" not in session.memo:
        session.memo["lineage"] = caps.lineage(session.run)
    return session.memo["lineage"]


def remembered(session: Session) -> Terms | None:
    return session.memo.get("terms")


def lock(step: LiveStep, also: list[str] | None = None, policies: Policies | None = None) -> Terms:
    """Inside a journal transaction: locks the meters that count now, and these too, and reads the terms anew."""
    members, now = members_of(step.session), step.journal.now
    keys = caps.meter_keys(members, now)
    meters = caps.lock_meters({*keys, *(also or ())})
    policies = policies or caps.policies_of(members)
    binding = [cap for cap in caps.binding(members, policies, meters, now) if cap.unit in UNITS]
    bounds = json.dumps({key: _bounds(meters[key], binding) for key in keys}, default=str)
    values = policies.values | {"meters": keys, "bounds": bounds, "until": caps.end_of_day(now)}
    step.session.memo["terms"] = found = Terms(policies, meters, binding, values)
    return found


def _bounds(meter: Meter, binding: list[Cap]) -> dict[str, Any]:
    """Of each unit: the tightest cap, the tightest that the run may be shown, and where the next warning is due."""
    bounds: dict[str, Any] = {"raised": meter.raised}
    for cap in binding:
        if cap.meter == meter.key and cap.limit is not None and cap.name != PER_STEP:
            line = WARNING_SHARE * cap.limit
            found = {"most": cap.limit} | ({} if cap.is_shared else {"shown": cap.limit})
            for name, amount in (found | ({"warning": line} if cap.used < line else {})).items():
                bounds[f"{name} {cap.unit}"] = min(amount, bounds.get(f"{name} {cap.unit}", amount))
    return bounds
