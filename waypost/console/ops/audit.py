"""The event log, to read and to export."""

import json
from collections.abc import Iterator
from datetime import datetime, time
from itertools import chain, islice
from typing import Any
from uuid import UUID

from django import forms
from django.db.models import Max, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.urls import reverse
from django.utils import timezone

from waypost.approvals import search
from waypost.console import tree
from waypost.console.ops import audit_entries, spreadsheet
from waypost.console.ops.audit_entries import Entry
from waypost.console.ops.forms import RunField
from waypost.console.ops.narration import SENTENCES
from waypost.console.rendering import render
from waypost.console.tags import money
from waypost.runs import tenancy
from waypost.runs.masking import Mask
from waypost.runs.models import Event
from waypost.runs.state import secrets

PAGE, BATCH = 100, 2000
COLUMNS = ("id", "at", "run", "kind", "key", "actor", "data", "sentence", "amount", "currency", "link", "approved_by")
SCOPES = {
    "people": ("By people", ~Q(actor="")),
    "settings": ("Settings and access", Q(run=None)),
    "all": ("Everything", Q()),
}

Row = dict[str, Any]


class Filters(forms.Form):
    scope = forms.ChoiceField(required=False, choices=[(name, name) for name in SCOPES])
    q = forms.CharField(label="Search", required=False, max_length=200, widget=forms.SearchInput({"data-key": "/"}))
    actor = forms.CharField(label="Person", required=False, max_length=200)
    kind = forms.CharField(required=False, max_length=100, widget=forms.TextInput({"list": "kinds"}))
    run = RunField(required=False, max_length=100)
    since = forms.DateField(label="From", required=False, widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="To", required=False, widget=forms.DateInput({"type": "date"}))
    before = forms.IntegerField(label="Place in the list", required=False, min_value=1)

    def clean_scope(self) -> str:
        """Most kinds belong to one tab, so a kind is looked for in all."""
        if self.data.get("kind", "").strip():
            return "all"
        return self.cleaned_data["scope"] or ("all" if self.data.get("run") or self.data.get("q") else "people")

    def clean_q(self) -> list[search.Term]:
        if (typed := self.cleaned_data["q"]) and not search.terms(typed):
            raise forms.ValidationError("It needs a letter or a digit.")
        return search.terms(typed)

    def clean(self) -> None:
        since, until = self.cleaned_data.get("since"), self.cleaned_data.get("until")
        if since and until and since > until:
            self.add_error("until", "The last day comes before the first.")

    def events(self) -> QuerySet[Event]:
        given, zone = self.cleaned_data, timezone.get_current_timezone()
        conditions = {
            "actor": given["actor"],
            "kind__startswith": given["kind"],
            "run__in": given["run"] and tree.of(given["run"].id),
            "at__gte": given["since"] and datetime.combine(given["since"], time.min, zone),
            "at__lte": given["until"] and datetime.combine(given["until"], time.max, zone),
        }
        wanted = {name: value for name, value in conditions.items() if value}
        return audit_entries.mentioning(Event.objects.filter(SCOPES[given["scope"]][1], **wanted), given["q"])


def trail(request: HttpRequest) -> HttpResponse:
    filters, found = Filters(request.GET), []
    if filters.is_valid():
        given = filters.cleaned_data
        events = filters.events().filter(Q(id__lt=given["before"]) if given["before"] else Q())
        found = list(islice(chain.from_iterable(_batches(events, given["q"], PAGE + 1, newest_first=True)), PAGE + 1))
    context = {
        "filters": filters,
        "scope": filters.cleaned_data.get("scope"),
        "scopes": [(name, title) for name, (title, _) in SCOPES.items() if name != "settings" or tenancy.sees_all()],
        "kinds": sorted({*SENTENCES, *(kind.partition(".")[0] for kind in SENTENCES)}),
        "entries": found[:PAGE],
        "older": found[PAGE - 1].event.id if len(found) > PAGE else None,
    }
    return render(request, "waypost/ops/audit.html", context, status=400 if filters.errors else 200)


def export(request: HttpRequest, format: str) -> HttpResponseBase:
    """Oldest first, up to the moment of asking."""
    if format not in ("csv", "jsonl"):
        raise Http404
    if not (filters := Filters(request.GET)).is_valid():
        return trail(request)
    events = filters.events().filter(id__lte=Event.objects.aggregate(end=Max("id"))["end"] or 0)
    # Now, since the project's prefix is forgotten by the time that the rows are written.
    links = request.build_absolute_uri(reverse("waypost:approval", args=[UUID(int=0)])).replace(str(UUID(int=0)), "{}")
    batches = (_rows(batch, links) for batch in _batches(events, filters.cleaned_data["q"], BATCH))
    if format == "csv":
        response = StreamingHttpResponse(spreadsheet.lines(COLUMNS, batches, {"amount"}), content_type=spreadsheet.TYPE)
    else:
        lines = ("".join(json.dumps(row) + "\n" for row in batch) for batch in batches)
        response = StreamingHttpResponse(lines, content_type="application/jsonl")
    response["Content-Disposition"] = f'attachment; filename="waypost-audit.{format}"'
    return response


def _batches(
    events: QuerySet[Event], terms: list[search.Term], size: int, *, newest_first: bool = False
) -> Iterator[list[Entry]]:
    """No cursor stays open, so it works through PgBouncer."""
    rest = events = events.order_by("-id" if newest_first else "id")
    while batch := list(rest[:size]):
        yield audit_entries.entries(batch, terms)
        if len(batch) < size:
            return
        rest = events.filter(Q(id__lt=batch[-1].id) if newest_first else Q(id__gt=batch[-1].id))


def _rows(entries: list[Entry], links: str) -> list[Row]:
    masks = secrets.masks(entry.event.run_id for entry in entries)
    return [_row(entry, masks[entry.event.run_id], links) for entry in entries]


def _row(entry: Entry, mask: Mask, links: str) -> Row:
    event = entry.event
    return {
        "id": event.id,
        "at": event.at.isoformat(),
        "run": event.run_id and str(event.run_id),
        "kind": event.kind,
        "key": mask.text(event.key),
        "actor": event.actor,
        "data": {name: mask.data(one) for name, one in event.data.items()},
        "sentence": mask.text(entry.sentence) or None,
        "amount": money(entry.amount).replace(",", "") or None,
        "currency": mask.text(entry.currency) or None,
        "link": entry.request and links.format(entry.request.id),
        "approved_by": entry.approved_by or None,
    }
