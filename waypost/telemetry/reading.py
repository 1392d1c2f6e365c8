"""Follows the event log. Ids are drawn before commit, so a lower one can appear after a higher one was read."""

from collections.abc import Iterator

from django.db.models import Max

from waypost.runs.database import clock, sql
from waypost.runs.models import Event
from waypost.telemetry.models import Bookmark

BATCH = 500
# After this long, a missing id belonged to a transaction that was rolled back.
PATIENCE_SECONDS = 3600
MOST_GAPS = 2000

LATE = """
SELECT late.id FROM unnest(%s::bigint[], %s::bigint[]) AS gap (first, last),
LATERAL (SELECT id FROM waypost_event WHERE id BETWEEN first AND last ORDER BY id LIMIT %s) AS late LIMIT %s
"""


def newest() -> int:
    return Event.objects.aggregate(last=Max("id"))["last"] or 0


def advance(bookmark: Bookmark) -> list[Event]:
    """The next events. The bookmark is moved past them, and is for the caller to save."""
    now = clock.now().timestamp()
    firsts, lasts = [gap[0] for gap in bookmark.gaps], [gap[1] for gap in bookmark.gaps]
    late = [id for (id,) in sql.rows(LATE, [firsts, lasts, BATCH, BATCH])] if firsts else []
    fresh = list(Event.objects.filter(id__gt=bookmark.position).order_by("id")[:BATCH])
    gaps = [gap for gap in bookmark.gaps if len(late) == BATCH or now - gap[2] < PATIENCE_SECONDS]
    if fresh:
        gaps.append([bookmark.position + 1, fresh[-1].id, now])
        bookmark.position = fresh[-1].id
    seen = sorted([*late, *(event.id for event in fresh)])
    bookmark.gaps = [part for gap in gaps for part in _without(gap, seen)][-MOST_GAPS:]
    return [*Event.objects.filter(id__in=late).order_by("id"), *fresh]


def _without(gap: list[int], seen: list[int]) -> Iterator[list[int]]:
    first, last, noticed = gap
    for id in [*(id for id in seen if first <= id <= last), last + 1]:
        if id > first:
            yield [first, id - 1, noticed]
        first = id + 1
