"""Tenants, with their spend against their caps."""

from typing import Any

from waypost.console.admin.audited import Audited
from waypost.console.ops.budget import Gauge
from waypost.runs.budgets import caps
from waypost.runs.database import clock
from waypost.runs.models import Meter, Tenant


class TenantAdmin(Audited):
    purpose = "Customers whose runs are kept apart, each with caps and a limit on running runs."
    reach = "A change reaches runs in flight at their next metered call, or when a worker next picks them up."
    aside_template = "waypost/admin/tenant.html"

    list_display = ("name", "policy", "max_running")
    list_select_related = ("policy",)
    search_fields = ("name",)
    fieldsets = ((None, {"fields": ("name", "policy", "max_running")}),)

    def is_listed(self) -> bool:
        """The command adds the first."""
        return Tenant.objects.exists()

    def why_fixed(self, row: Tenant) -> str:
        return "Runs and charges name their tenant, so it is never renamed or deleted."

    def warnings(self, row: Tenant) -> list[str]:
        if row.policy and row.policy.max_cost_per_day is None and row.policy.max_cost_per_month is None:
            return [f"The policy {row.policy} has no cap per day or per month, so it does not limit this tenant."]
        return []

    def aside(self, row: Tenant) -> dict[str, Any]:
        keys = {name: key for name, (key, _) in caps.tenant_periods(row.name, clock.now()).items()}
        spent = dict(Meter.objects.filter(key__in=keys.values()).values_list("key", "cost"))
        gauges = [
            Gauge.of(label, spent.get(keys[name], 0), getattr(row.policy, f"max_{name}", None), caps.dollars)
            for name, label in (("cost_per_day", "Today"), ("cost_per_month", "This month"))
        ]
        return {"gauges": gauges}
