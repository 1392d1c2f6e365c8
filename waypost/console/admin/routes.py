"""Which workers run which agent."""

from waypost.console.admin.audited import Audited
from waypost.runs import conf
from waypost.runs.declarations import registry
from waypost.runs.models import Route, Worker


class RouteAdmin(Audited):
    purpose = "Which pool of workers runs an agent, and how many of its runs execute at once."
    reach = "A change reaches runs in flight when a worker next picks them up. None is interrupted."

    ordering = ("agent",)
    list_display = ("agent", "pool", "max_running")

    def warnings(self, row: Route) -> list[str]:
        found = []
        if registry.find("agent", row.agent) is None:
            found.append(f"The console knows no agent named {row.agent}, so this route may never apply.")
        if not Worker.objects.alive().filter(pools__contains=[row.pool]).exists():
            command = f"{conf.program()} worker --pool {row.pool}"
            found.append(f"No live worker is in the pool {row.pool}. Start one with: {command}")
        return found
