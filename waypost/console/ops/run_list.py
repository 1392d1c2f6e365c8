"""Runs, newest first. The filters and the place in the list live in the address."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse

from waypost.console.ops import listing
from waypost.console.ops.forms import LabelField, RunField
from waypost.console.rendering import render
from waypost.runs import tenancy
from waypost.runs.control.explain import explanations
from waypost.runs.models import Reason, Status
from waypost.runs.state import tenants

PAGE = 50


class Filters(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=200)
    status = forms.ChoiceField(required=False, choices=Status.choices)
    reason = forms.ChoiceField(required=False, choices=Reason.choices)
    agent = forms.CharField(required=False, max_length=200)
    tenant = forms.SlugField(required=False, max_length=100)
    label = LabelField(required=False)
    after = RunField(label="Place in the list", required=False)


def run_list(request: HttpRequest) -> HttpResponse:
    filters, runs, names = Filters(request.GET), [], tenants.visible_names()
    if filters.is_valid():
        wanted = dict(filters.cleaned_data)
        with tenancy.limited_to([tenant] if (tenant := wanted.pop("tenant")) else None):
            runs = list(listing.newest(PAGE + 1, **wanted))
    shown = runs[:PAGE]
    explained = explanations(shown)
    status = filters.cleaned_data.get("status")
    context: dict[str, Any] = {
        "filters": filters,
        "chosen": filters.cleaned_data,
        "runs": [(run, explained[run.id]) for run in shown],
        "older": shown[-1].id if len(runs) > PAGE else None,
        "statuses": ["blocked", "waiting", "running", "queued", "succeeded", "failed", "cancelled"],
        "reasons": listing.REASONS_OF.get(status, []) if status else Reason.values,
        "agents": sorted({*listing.agent_names(), filters.cleaned_data.get("agent", "")} - {""}),
        "tenants": names,
        "has_labels": bool(names) or "label" in request.GET or any(run.labels for run in shown),
    }
    return render(request, "waypost/ops/runs.html", context, status=400 if filters.errors else 200)
