"""The page for a bad day: what is broken, what only waits, and who is working. And its two switches."""

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from waypost.console.counting import Count, count
from waypost.console.ops import actions, stuck, trends
from waypost.console.ops.forms import DatedForm, ReasonForm, posted
from waypost.console.ops.plots import PERIODS
from waypost.console.rendering import render
from waypost.runs import tenancy
from waypost.runs.database import clock
from waypost.runs.errors import Refused
from waypost.runs.models import Reason, Status
from waypost.tools.effects import holding
from waypost.tools.models import Hold, Provider
from waypost.tools.providers import health

EFFECTS_SHOWN = 5


def overview(request: HttpRequest) -> HttpResponse:
    now, workers = clock.now(), stuck.workers()
    period = PERIODS.get(request.GET.get("period", ""), PERIODS["24h"])
    causes = [cause for cause in stuck.causes() if cause.reason != Reason.APPROVAL]
    by_status = {status: [cause for cause in causes if cause.status == status] for status in Status.values}
    context = {
        "now": now,
        "totals": {status: Count(sum(cause.count.value for cause in some)) for status, some in by_status.items()},
        "blocked": [(cause, actions.remedies(cause.reason)) for cause in by_status[Status.BLOCKED]],
        "waiting": by_status[Status.WAITING],
        "people": stuck.people(now),
        "unknown": list(stuck.unknown_effects().defer("arguments")[:EFFECTS_SHOWN]),
        "unknown_count": count(stuck.unknown_effects()),
        "duplicates": list(stuck.unchecked_duplicates().defer("arguments")[:EFFECTS_SHOWN]),
        "duplicate_count": count(stuck.unchecked_duplicates()),
        "workers": workers,
        "alive": sum(worker.expires_at > now for worker in workers),
        "providers": stuck.providers() if tenancy.sees_all() else None,
        "period": period,
        "periods": PERIODS.values(),
        "plots": trends.plots(period, now),
    }
    return render(request, "waypost/ops/overview.html", context)


def switch_hold(request: HttpRequest) -> HttpResponse:
    form = DatedForm(posted(request))
    # The form says which way it goes, so that two admins who press together do not undo each other.
    way = request.POST.get("way")
    if form.is_bound and way not in ("hold", "release"):
        form.add_error(None, "Use the button to say whether to hold or to release.")
    if not form.is_valid():
        return render(request, "waypost/ops/hold.html", {"form": form}, status=400 if form.errors else 200)
    try:
        if way == "hold":
            holding.hold(actor=request.user.get_username(), reason=form.cleaned_data["reason"])
            messages.success(request, "The hold is set.")
        else:
            _release(form, request.user.get_username())
            messages.success(request, "The hold is lifted, and the writes that waited go out now.")
    except Refused as refusal:
        messages.error(request, str(refusal))
    return redirect("waypost:overview")


@transaction.atomic
def _release(form: DatedForm, actor: str) -> None:
    if Hold.objects.select_for_update().first() and Hold.objects.filter(form.later("since")).exists():
        raise Refused("Another hold was set after you opened the page, so it stays. Read its reason first.")
    holding.release(actor=actor, reason=form.cleaned_data["reason"])


def resume_provider(request: HttpRequest, id: int) -> HttpResponse:
    """Has a provider that is out of service tested at once."""
    if not tenancy.sees_all():
        raise PermissionDenied(f"A provider serves all tenants, which an admin can grant to {request.user}.")
    provider = get_object_or_404(Provider, id=id)
    form = ReasonForm(posted(request))
    if not form.is_valid():
        context = {"provider": provider, "form": form}
        return render(request, "waypost/ops/provider.html", context, status=400 if form.errors else 200)
    try:
        health.resume(provider.name, actor=request.user.get_username(), note=form.cleaned_data["reason"])
        messages.success(request, f"The next call tests {provider}.")
    except Refused as refusal:
        messages.error(request, str(refusal))
    return redirect("waypost:overview")
