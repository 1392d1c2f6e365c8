"""Two threads attend to the calls that take long, since their own threads are busy. A fast call meets neither."""

import contextvars
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from django.db import Error as DatabaseError
from django.db import connection

from waypost.runs import context
from waypost.runs.database import sql
from waypost.runs.engine import log_lines
from waypost.runs.engine.stopping import Stopping
from waypost.runs.models import Run

ROUND_SECONDS = 0.25

# The calls that this process is in, by their `id`.
under_way: dict[int, context.InCall] = {}

logger = logging.getLogger(__name__)


def keep_watch() -> None:
    log_lines.install()
    # Apart, since lines go through a run's journal, which may have to wait.
    for name, duty in (("stops", _watch), ("log lines", lambda: _for_ever(_write_lines))):
        contextvars.Context().run(threading.Thread(target=duty, name=name, daemon=True).start)


def _watch() -> None:
    # Not from the pool, all of whose connections may be held by the calls that are to be stopped.
    sql.leave_pool()
    _for_ever(attend)


def _for_ever(duty: Callable[[list[context.InCall]], None]) -> None:
    while True:
        before = under_way.copy()
        time.sleep(ROUND_SECONDS)
        try:
            duty([place for place in before.values() if not place.ended])
        except DatabaseError:
            connection.close()
        except Exception:
            logger.exception("The watch over long calls failed, and goes on.")


def _write_lines(calls: list[context.InCall]) -> None:
    for place in calls:
        if lines := place.memo.get(log_lines.IN_MEMO):
            lines.write()


def attend(calls: list[context.InCall]) -> None:
    try:
        _notice_stops([place for place in calls if not place.stopping])
    finally:
        for place in calls:
            if place.stopping:
                place.stopping.press()


def _notice_stops(calls: list[Any]) -> None:
    """A pass that began after the stop is there to settle and undo, and is left to it."""
    calls = [place for place in calls if not place.session.run.stop]
    rows = Run.objects.filter(id__in={place.session.run.id for place in calls}).values_list("id", "epoch", "stop")
    found = {id: (epoch, stop) for id, epoch, stop in rows}
    for place in calls:
        run = place.session.run
        epoch, stop = found.get(run.id, (None, ""))
        # Without the lease nothing that it returns could be kept, except a tool's late result.
        if stop or (epoch != run.epoch and not place.may_write):
            place.stopping = Stopping(place)
