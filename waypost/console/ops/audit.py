"""The event log, to read and to export."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, time
from typing import Any

from django import forms
from django.db.models import Max, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.views.decorators.http import require_safe

from waypost.approvals import roles
from waypost.console.access import require_role
from waypost.console.ops.forms import RunField
from waypost.console.ops.narration import SENTENCES
from waypost.console.rendering import render
from waypost.display.characters import spelled_out
from waypost.runs.masking import Mask
from waypost.runs.models import Event
from waypost.runs.state import secrets

PAGE, BATCH = 100, 2000
COLUMNS = ("id", "at", "run", "kind", "key", "actor", "data")
FORMULA_STARTS = tuple("=+-@＝＋－＠")
SCOPES = {
    "people": ("By people", ~Q(actor="")),
    "settings": ("Settings and access", Q(run=None)),
    "all": ("Everything", Q()),
}


class Filters(forms.Form):
    scope = forms.ChoiceField(required=False, choices=[(name, name) for name in SCOPES])
    actor = forms.CharField(label="Person", required=False, max_length=200)
    kind = forms.CharField(required=False, max_length=100, widget=forms.TextInput({"list": "kinds"}))
    run = RunField(required=False, max_length=100)
    since = forms.DateField(label="From", required=False, widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="To", required=False, widget=forms.DateInput({"type": "date"}))
    before = forms.IntegerField(label="Place in the list", required=False, min_value=1)

    def clean_scope(self) -> str:
        return self.cleaned_data["scope"] or ("all" if self.data.get("run") or self.data.get("kind") else "people")

    def clean(self) -> None:
        since, until = self.cleaned_data.get("since"), self.cleaned_data.get("until")
        if since and until and since > until:
            self.add_error("until", "The last day comes before the first.")

    def events(self) -> QuerySet[Event]:
        given = self.cleaned_data
        conditions = {
            "actor": given["actor"],
            "kind__startswith": given["kind"],
            "run": given["run"],
            "at__gte": given["since"] and datetime.combine(given["since"], time.min, UTC),
            "at__lte": given["until"] and datetime.combine(given["until"], time.max, UTC),
        }
        wanted = {name: value for name, value in conditions.items() if value}
        return Event.objects.filter(SCOPES[given["scope"]][1], **wanted)


@require_safe
@require_role(roles.VIEWER)
def trail(request: HttpRequest) -> HttpResponse:
    filters, found = Filters(request.GET), []
    if filters.is_valid():
        older = Q(id__lt=before) if (before := filters.cleaned_data["before"]) else Q()
        found = list(filters.events().filter(older).order_by("-id")[: PAGE + 1])
    context = {
        "filters": filters,
        "scope": filters.cleaned_data.get("scope"),
        "scopes": [(name, title) for name, (title, _) in SCOPES.items()],
        "kinds": sorted({*SENTENCES, *(kind.partition(".")[0] for kind in SENTENCES)}),
        "events": found[:PAGE],
        "older": found[PAGE - 1].id if len(found) > PAGE else None,
    }
    return render(request, "waypost/ops/audit.html", context, status=400 if filters.errors else 200)


@require_safe
@require_role(roles.VIEWER)
def export(request: HttpRequest, format: str) -> HttpResponseBase:
    if format not in ("csv", "jsonl"):
        raise Http404
    if not (filters := Filters(request.GET)).is_valid():
        return trail(request)
    batches = _batches(filters.events())
    if format == "csv":
        response = StreamingHttpResponse(_csv(batches), content_type="text/csv; charset=utf-8")
    else:
        response = StreamingHttpResponse(_json_lines(batches), content_type="application/jsonl")
    response["Content-Disposition"] = f'attachment; filename="waypost-audit.{format}"'
    return response


def _batches(events: QuerySet[Event]) -> Iterator[list[dict[str, Any]]]:
    """Oldest first, up to the moment of asking. No cursor stays open, so it works through PgBouncer."""
    last, end = 0, Event.objects.aggregate(end=Max("id"))["end"] or 0
    while batch := list(events.filter(id__gt=last, id__lte=end).order_by("id")[:BATCH]):
        last = batch[-1].id
        masks = secrets.masks(event.run_id for event in batch)
        yield [_row(event, masks[event.run_id]) for event in batch]


def _row(event: Event, mask: Mask) -> dict[str, Any]:
    written: dict[str, Any] = {"at": event.at.isoformat(), "run": event.run_id and str(event.run_id)}
    written |= {"key": mask.text(event.key), "data": {name: mask.data(one) for name, one in event.data.items()}}
    return {column: written[column] if column in written else getattr(event, column) for column in COLUMNS}


def _json_lines(batches: Iterable[list[dict[str, Any]]]) -> Iterator[str]:
    for batch in batches:
        yield "".join(json.dumps(row) + "\n" for row in batch)


def _csv(batches: Iterable[list[dict[str, Any]]]) -> Iterator[str]:
    # The mark makes spreadsheets read it as UTF-8.
    yield "\ufeff" + ",".join(COLUMNS) + "\r\n"
    for batch in batches:
        text = io.StringIO()
        # Quoted throughout: a spreadsheet that splits at semicolons must not find a new cell inside one.
        writer = csv.writer(text, quoting=csv.QUOTE_ALL)
        writer.writerows([_cell(row[column]) for column in COLUMNS] for row in batch)
        yield text.getvalue()


def _cell(value: Any) -> str:
    text = json.dumps(value) if isinstance(value, dict) else spelled_out("" if value is None else value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
