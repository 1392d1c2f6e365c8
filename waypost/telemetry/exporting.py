"""Sends the event log on as spans. The bookmark moves only once the collector has them, so a crash loses none."""

import logging
import threading
import time
from collections.abc import Callable

from django.db import connection, transaction

from waypost.runs.database import sql
from waypost.runs.errors import describe
from waypost.runs.state import broker
from waypost.telemetry import reading
from waypost.telemetry.models import Bookmark
from waypost.telemetry.spans import Span, spans_of

PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 30.0
# A worker that freezes while it sends gives up the bookmark after this long.
GIVE_WAY = "SET LOCAL idle_in_transaction_session_timeout = '2min'"

logger = logging.getLogger(__name__)


def start_here() -> None:
    """What happened before traces were first turned on is not sent."""
    Bookmark.objects.get_or_create(id=1, defaults={"position": reading.newest()})


@transaction.atomic
def export_batch(send: Callable[[list[Span]], None]) -> bool:
    """True if more may be waiting."""
    if (bookmark := Bookmark.objects.select_for_update(skip_locked=True).first()) is None:
        return False
    sql.rows(GIVE_WAY)
    gaps, events = bookmark.gaps, reading.advance(bookmark)
    if events or gaps != bookmark.gaps:
        send(spans_of(events))
        bookmark.save()
    return len(events) >= reading.BATCH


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
