"""Sends the event log on as spans. The bookmark moves only once the collector has them, so a crash loses none.

Ids are drawn before commit, so a lower one can appear after a higher one was read.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator

from django.db import connection, transaction
from django.db.models import Max

from waypost.runs.database import clock, sql
from waypost.runs.errors import describe
from waypost.runs.models import Event
from waypost.runs.state import broker
from waypost.telemetry.models import Bookmark
from waypost.telemetry.spans import Span, spans_of

PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 30.0
# A worker that freezes while it sends gives up the bookmark after this long.
GIVE_WAY = "SET LOCAL idle_in_transaction_session_timeout = '2min'"

BATCH = 500
# After this long, a missing id belonged to a transaction that was rolled back.
PATIENCE_SECONDS = 3600
MOST_GAPS = 2000

LATE = """
SELECT late.id FROM unnest(%s::bigint[], %s::bigint[]) AS gap (first, last),
LATERAL (SELECT id FROM waypost_event WHERE id BETWEEN first AND last ORDER BY id LIMIT %s) AS late LIMIT %s
"""

logger = logging.getLogger(__name__)


def start_here() -> None:
    """What happened before traces were first turned on is not sent."""
    Bookmark.objects.get_or_create(id=1, defaults={"position": newest()})


@transaction.atomic
def export_batch(send: Callable[[list[Span]], None]) -> bool:
    """True if more may be waiting."""
    if (bookmark := Bookmark.objects.select_for_update(skip_locked=True).first()) is None:
        return False
    sql.rows(GIVE_WAY)
    gaps, events = bookmark.gaps, advance(bookmark)
    if events or gaps != bookmark.gaps:
        send(spans_of(events))
        bookmark.save()
    return len(events) >= BATCH


class Exporter:
    """Works in a thread of its own, so that a slow collector never delays a sweep."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None

    def keep_running(self) -> None:
        if self._thread is None and not broker.muted:
            start_here()
            self._thread = threading.Thread(target=self._export_for_ever, name="traces", daemon=True)
            self._thread.start()

    def _export_for_ever(self) -> None:
        from waypost.telemetry.otlp import Collector

        collector, pause = None, PAUSE_SECONDS
        while True:
            try:
                collector = collector or Collector()
                while export_batch(collector.send):
                    pass
                pause = PAUSE_SECONDS
            except Exception as error:
                if pause == PAUSE_SECONDS:
                    logger.warning("Spans could not be sent, and are kept until they can be: %s", describe(error))
                connection.close()
                pause = min(pause * 2, LONGEST_PAUSE_SECONDS)
            time.sleep(pause)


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
