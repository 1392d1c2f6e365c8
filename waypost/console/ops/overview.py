"""The page for a bad day: what is broken, what only waits, and who is working."""

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from waypost.approvals import roles
from waypost.console.access import require_role
from waypost.console.counting import Count, count
from waypost.console.ops import actions, stuck, trends
from waypost.console.ops.plots import PERIODS
from waypost.console.rendering import render
from waypost.runs.database import clock
from waypost.runs.models import Reason, Status

EFFECTS_SHOWN = 5


@require_safe
@require_role(roles.VIEWER)
def overview(request: HttpRequest) -> HttpResponse:
    now, causes, workers = clock.now(), stuck.causes(), stuck.workers()
    period = PERIODS.get(request.GET.get("period", ""), PERIODS["24h"])
    waiting = [cause for cause in causes if cause.status == Status.WAITING and cause.reason != Reason.APPROVAL]
    blocked = [cause for cause in causes if cause.status == Status.BLOCKED]
    context = {
        "now": now,
        "totals": {
            "blocked": _total(blocked),
            "waiting": _total(waiting),
            "running": _total([cause for cause in causes if cause.status == Status.RUNNING]),
            "queued": _total([cause for cause in causes if cause.status == Status.QUEUED]),
        },
        "blocked": [(cause, actions.remedies(cause.reason)) for cause in blocked],
        "waiting": waiting,
        "people": stuck.people(now),
        "unknown": list(stuck.unknown_effects().defer("arguments")[:EFFECTS_SHOWN]),
        "unknown_count": count(stuck.unknown_effects()),
        "duplicates": list(stuck.unchecked_duplicates().defer("arguments")[:EFFECTS_SHOWN]),
        "duplicate_count": count(stuck.unchecked_duplicates()),
        "workers": workers,
        "alive": sum(worker.expires_at > now for worker in workers),
        "providers": stuck.providers(),
        "period": period,
        "periods": PERIODS.values(),
        "plots": trends.plots(period, now),
    }
    return render(request, "waypost/ops/overview.html", context)


def _total(causes: list[stuck.Cause]) -> Count:
    return Count(sum(cause.count.value for cause in causes))
