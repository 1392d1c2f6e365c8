"""Has a provider that is out of service tested at once."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from waypost.approvals import roles
from waypost.console.access import require_role
from waypost.console.ops.forms import ReasonForm, posted
from waypost.console.rendering import render
from waypost.runs.errors import Refused
from waypost.tools.models import Provider
from waypost.tools.providers import health


@require_role(roles.OPERATOR)
def resume(request: HttpRequest, id: int) -> HttpResponse:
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
