"""Budget policies, with spend against their caps."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from django.db.models import Max

from waypost.console.admin.audited import PolicyAdmin
from waypost.console.numbers import written
from waypost.console.ops.budget import Gauge
from waypost.console.tags import grouped
from waypost.runs.budgets import dollars
from waypost.runs.budgets.caps import periods
from waypost.runs.database import clock
from waypost.runs.models import BudgetPolicy, Meter, Run

RECENT_RUNS = 1000
PERIODS = {"today": "cost_per_day", "this month": "cost_per_month"}


def _recent() -> Any:
    return Run.objects.filter(id__in=Run.objects.order_by("-created_at").values("id")[:RECENT_RUNS])


def spend_by_agent() -> dict[int, dict[str, dict[str, Decimal]]]:
    """For each policy's id and each agent that ran under it lately: what the agent has spent in each period."""
    now, pairs = clock.now(), sorted(_recent().values_list("policy", "agent").distinct())
    keys = {(agent, period): periods(agent, now)[cap][0] for _, agent in pairs for period, cap in PERIODS.items()}
    cost = dict(Meter.objects.filter(key__in=keys.values()).values_list("key", "cost"))
    found: dict[int, dict[str, dict[str, Decimal]]] = defaultdict(dict)
    for policy, agent in pairs:
        found[policy][agent] = {period: cost.get(keys[agent, period], Decimal(0)) for period in PERIODS}
    return found


class BudgetPolicyAdmin(PolicyAdmin):
    purpose = "Caps on what a run and an agent may spend."
    reach = (
        "A change reaches runs in flight at their next metered call, and those that it had stopped try again. "
        "The duration applies only to runs submitted afterwards."
    )
    aside_template = "waypost/admin/spend.html"

    list_display = ("name", "caps", "its_agents_spent", "at_a_cap", "revision")
    fieldsets = (
        (None, {"fields": ("name", "when_exceeded")}),
        ("Money", {"fields": ("max_cost_per_run", "max_cost_per_day", "max_cost_per_month")}),
        (
            "Work and time",
            {"fields": ("max_tokens_per_run", "max_tokens_per_step", "max_steps", "max_duration")},
        ),
    )

    def prepare(self, rows: Sequence[Any]) -> None:
        spend = spend_by_agent()
        for policy in rows:
            policy.spend = spend[policy.id]

    def caps(self, policy: BudgetPolicy) -> str:
        caps: list[tuple[Any, Any, str]] = [
            (policy.max_cost_per_run, dollars, "a run"),
            (policy.max_cost_per_day, dollars, "a day"),
            (policy.max_cost_per_month, dollars, "a month"),
            (policy.max_tokens_per_run, grouped, "tokens a run"),
            (policy.max_tokens_per_step, grouped, "tokens a step"),
            (policy.max_steps, grouped, "steps"),
            (policy.max_duration, written, "in all"),
        ]
        return ", ".join(f"{show(limit)} {what}" for limit, show, what in caps if limit is not None) or "None"

    def its_agents_spent(self, policy: Any) -> str:
        return ", ".join(f"{dollars(sum(one[period] for one in policy.spend.values()))} {period}" for period in PERIODS)

    def at_a_cap(self, policy: BudgetPolicy) -> str:
        return "Fail the run" if policy.when_exceeded == BudgetPolicy.Then.FAIL else "Block the run"

    def aside(self, row: BudgetPolicy) -> dict[str, Any]:
        most = (
            _recent()
            .filter(policy=row)
            .aggregate(cost=Max("meter__cost", default=0), tokens=Max("meter__tokens", default=0))
        )
        gauges = [
            Gauge.of("Costliest run", most["cost"], row.max_cost_per_run, dollars),
            Gauge.of("Most tokens in a run", most["tokens"], row.max_tokens_per_run, grouped),
        ]
        limits = dict(zip(PERIODS, (row.max_cost_per_day, row.max_cost_per_month), strict=True))
        gauges += [
            Gauge.of(f"{agent}, {period}", spent, limits[period], dollars)
            for agent, spend in spend_by_agent()[row.id].items()
            for period, spent in spend.items()
            if spent
        ]
        return {"gauges": gauges, "recent_runs": RECENT_RUNS}
