"""What was charged in a stretch of days: a plot, a table and its export."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django import forms
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from waypost.console.ops import spreadsheet
from waypost.console.ops.plots import Plot, plot
from waypost.console.ops.trends import rounded_dollars
from waypost.console.rendering import render
from waypost.display.text import plural
from waypost.runs import tenancy
from waypost.runs.budgets import totals
from waypost.runs.errors import Refused
from waypost.runs.state import tenants

PAGE, MOST_DAYS = 100, 366


class Filters(forms.Form):
    since = forms.DateField(label="From", required=False)
    until = forms.DateField(label="To", required=False)
    by = forms.MultipleChoiceField(required=False, choices=[(name, name) for name in totals.GROUPS])
    tenant = forms.SlugField(required=False, max_length=100)

    def clean_by(self) -> list[str]:
        return list(dict.fromkeys(self.cleaned_data["by"])) or ["agent"]

    def clean(self) -> None:
        try:
            since, until = totals.period(self.cleaned_data.get("since"), self.cleaned_data.get("until"))
        except Refused as error:
            self.add_error("until", str(error))
            return
        self.cleaned_data |= {"since": since, "until": until}
        if (until - since).days >= MOST_DAYS:
            self.add_error("until", f"This page shows up to {MOST_DAYS} days at once.")

    def rows(self, groups: list[str]) -> list[dict[str, Any]]:
        given = self.cleaned_data
        with tenancy.limited_to([given["tenant"]] if given["tenant"] else None):
            return totals.by(groups, given["since"], given["until"])


def spend(request: HttpRequest) -> HttpResponse:
    filters, names = Filters(request.GET), tenants.visible_names()
    is_valid, chosen = filters.is_valid(), filters.cleaned_data
    context: dict[str, Any] = {
        "filters": filters,
        "chosen": chosen,
        "tenants": names,
        "groups": [name for name in totals.GROUPS if names or name != "tenant"],
    }
    if is_valid:
        rows = filters.rows(chosen["by"])
        page = Paginator(rows, PAGE).get_page(request.GET.get("page"))
        context |= {
            "page": page,
            "rows": [([str(row[name]) for name in chosen["by"]], row) for row in page],
            "total": totals.total(rows),
            "plot": _by_day(filters.rows(["day"]), chosen["since"], chosen["until"]),
        }
    return render(request, "waypost/ops/spend.html", context, status=200 if is_valid else 400)


def _by_day(days: list[dict[str, Any]], since: date, until: date) -> Plot:
    first, total = datetime.combine(since, time.min, UTC), totals.total(days)
    starts = [first + timedelta(days=later) for later in range((until - since).days + 1)]
    costs = {datetime.combine(row["day"], time.min, UTC): float(row["cost"]) for row in days}
    caption = plural(total["calls"], "metered call")
    with timezone.override(UTC):
        return plot("Spend by day", rounded_dollars(total["cost"]), caption, starts, costs, rounded_dollars)


def export(request: HttpRequest) -> HttpResponse:
    if not (filters := Filters(request.GET)).is_valid():
        return spend(request)
    groups = filters.cleaned_data["by"]
    rows = list(map(totals.report, filters.rows(groups)))
    text = "".join(spreadsheet.lines([*groups, *totals.FIGURES], [rows], totals.FIGURES))
    attachment = {"Content-Disposition": 'attachment; filename="waypost-spend.csv"'}
    return HttpResponse(text, content_type=spreadsheet.TYPE, headers=attachment)
