"""Logs that spending has reached 80% of a cap. Only the charge that crosses the line does, so it is said once."""

from decimal import Decimal

from waypost.runs.budgets import caps
from waypost.runs.budgets.caps import COST, TOKENS
from waypost.runs.models import Charge, Meter, Run
from waypost.runs.state import events

SHARE = Decimal("0.8")


def log_if_crossed(charge: Charge, before: dict[str, Meter], cost: Decimal, tokens: int) -> None:
    """`before` holds the charge's meters, locked, as they were without it."""
    if not (cost or tokens) or charge.run_id is None:
        return
    members = caps.lineage(Run.objects.only("agent", "policy", "parent").get(id=charge.run_id))
    for cap in caps.binding(members, caps.policies_of(members), before, charge.at):
        if cap.limit is None or cap.unit not in (COST, TOKENS) or cap.name == "tokens_per_step":
            continue
        used = cap.used + (cost if cap.unit == COST else tokens)
        if cap.used < SHARE * cap.limit <= used:
            detail = f"{cap.label} has reached {cap.show(used)} of {cap.show(cap.limit)} (policy {cap.policy})."
            events.log(charge.run_id, "budget.warning", charge.step_key, cap=cap.name, detail=detail)
