"""The switch that holds all outside writes."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from approvals import roles
from runs.errors import Refused
from tools import holding
from tools.models import Hold
from waypost.console.access import require_role
from waypost.console.ops.forms import ReasonForm

# The form says which way it goes, so that two admins who press together do not undo each other.
WAYS = {
    "hold": (holding.hold, "Outside writes are on hold."),
    "release": (holding.release, "The hold is lifted, and the writes that waited go out now."),
}


@require_role(roles.ADMIN)
def switch(request: HttpRequest) -> HttpResponse:
    form = ReasonForm(request.POST if request.method == "POST" else None)
    if form.is_bound and request.POST.get("way") not in WAYS:
        form.add_error(None, "Use the button to say whether to hold or to release.")
    if not form.is_valid():
        context = {"form": form, "held": Hold.objects.first()}
        return render(request, "console/ops/hold.html", context, status=400 if form.errors else 200)
    change, done = WAYS[request.POST["way"]]
    try:
        change(actor=request.user.get_username(), reason=form.cleaned_data["reason"])
        messages.success(request, done)
    except Refused as refusal:
        messages.error(request, str(refusal))
    return redirect("overview")
