"""What a run's page shows of its stream."""

from uuid import UUID

from django.db.models import Min
from django.http import HttpRequest, HttpResponseBadRequest, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_GET

from waypost.runs.errors import Refused
from waypost.runs.models import Run, Status
from waypost.streams import reading, serving

LATEST_ENTRIES = 200
# How far back the beginning of an answer is looked for.
MOST_ENTRIES = 5000


def start_of(run: Run) -> int | None:
    """Where the page's reader begins: before the latest calls' first entries. None if there is nothing to wait for."""
    if run.is_final:
        return None
    last = reading.last_id(run)
    entries = run.stream_entries.filter(kind__in=reading.SHOWN)
    keys = entries.filter(number__gt=last - LATEST_ENTRIES).values("key")
    first = entries.filter(number__gt=last - MOST_ENTRIES, key__in=keys).aggregate(first=Min("number"))["first"]
    return first - 1 if first else last if run.status in (Status.QUEUED, Status.RUNNING) else None


@require_GET
def stream(request: HttpRequest, id: UUID) -> HttpResponseBase:
    run = get_object_or_404(Run.objects.defer("input", "result"), id=id)
    try:
        cursor = serving.resumed(request, run, request.GET.get("after", 0))
    except Refused as error:
        return HttpResponseBadRequest(str(error), content_type="text/plain; charset=utf-8")
    return serving.response(request, cursor)
