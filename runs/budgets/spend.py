"""What a run has spent, as plain JSON. Money is text, so that no digit is lost."""

from typing import Any

from django.db.models import Sum

from waypost.runs.budgets import caps
from waypost.runs.budgets.caps import COST, Amount, Cap
from waypost.runs.models import Charge, Meter, Run, Step


def spend_report(run: Run) -> dict[str, Any]:
    """Cost and tokens include the run's descendants, and all of its chain."""
    meter = Meter.objects.filter(key=caps.meter_of(run)).first() or Meter(cost=0, cost_reserved=0, tokens=0)
    tree = Charge.objects.filter(run=run).values("id").union(Charge.objects.filter(run__root=run.tree_id).values("id"))
    guessed = Charge.objects.filter(status=Charge.Status.ESTIMATED, meters__contains=[meter.key])
    guessed = guessed if run.chain_id else guessed.filter(id__in=tree)
    return {
        "steps": run.steps_done,
        "cost": caps.plain(meter.cost),
        "estimated": caps.plain(guessed.aggregate(all=Sum("cost", default=0))["all"] if meter.cost else 0),
        "reserved": caps.plain(meter.cost_reserved),
        "tokens": meter.tokens,
        "policy": run.policy.name,
        "policy_revision": run.policy_revision,
    }


def cap_report(cap: Cap) -> dict[str, Any]:
    def figure(amount: Amount | None) -> Any:
        return caps.plain(amount) if cap.unit == COST and amount is not None else amount

    return {
        "name": cap.name,
        "label": cap.label,
        "used": figure(cap.used),
        "reserved": figure(cap.reserved),
        "limit": figure(cap.limit),
        "raised": cap.raised,
        "policy": cap.policy.name,
        "run": str(cap.run),
    }


def charge_report(charge: Charge) -> dict[str, Any]:
    return {
        "step": charge.step_key,
        "attempt": charge.attempt,
        "kind": charge.kind,
        "name": charge.name,
        "model": charge.model or None,
        "provider": charge.provider or None,
        "status": charge.status,
        "outcome": charge.outcome or None,
        "detail": charge.detail or None,
        "cost": caps.plain(charge.cost),
        "reserved": caps.plain(charge.cost_reserved),
        "input_tokens": charge.input_tokens,
        "output_tokens": charge.output_tokens,
        "at": charge.at.isoformat(),
    }


def left_at(step: Step) -> dict[str, Any]:
    """Only metered calls record the budget left. For any other step it is what the last of them left."""
    metered = step.run.steps.filter(id__lte=step.id, checkpoint__context__has_key="budget_left").order_by("-id")
    policy = step.run.policy
    cost = None if policy.max_cost_per_run is None else caps.plain(policy.max_cost_per_run)
    recorded = metered.values_list("checkpoint__context", flat=True).first()
    return recorded["budget_left"] if recorded else {"cost": cost, "tokens": policy.max_tokens_per_run}
