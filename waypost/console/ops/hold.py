"""The switch that holds all outside writes."""

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from waypost.approvals import roles
from waypost.console.access import require_role
from waypost.console.ops.forms import DatedForm, posted
from waypost.console.rendering import render
from waypost.runs.errors import Refused
from waypost.tools.effects import holding
from waypost.tools.models import Hold


@require_role(roles.ADMIN)
def switch(request: HttpRequest) -> HttpResponse:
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
