"""Opens and closes waits. The caller holds the run's row lock, and settles the run's status afterwards."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from waypost.runs.database import clock, prepared
from waypost.runs.masking import diagnostic
from waypost.runs.models import Wait
from waypost.runs.state import events
from waypost.runs.text import clean, clean_json

OPEN = f"""
INSERT INTO waypost_wait (run_id, key, reason, topic, detail, data, due_at, opened_at, outcome)
VALUES (%s, %s, %s, %s, %s, %s, %s, statement_timestamp() + %s, '')
ON CONFLICT (run_id, key) WHERE closed_at IS NULL DO NOTHING RETURNING {prepared.columns(Wait)}
"""
CLOSE = f"""UPDATE waypost_wait SET closed_at = statement_timestamp() + %s, outcome = %s
WHERE id = {prepared.any_of("%s", "bigint")}"""


def halting_key(reason: str) -> str:
    return f"!{reason}"


def open_for(run_id: UUID) -> QuerySet[Wait]:
    return Wait.objects.filter(run_id=run_id, closed_at=None)


def load_open(run_id: UUID) -> list[Wait]:
    return prepared.select(Wait, "run_id = %s AND closed_at IS NULL", [run_id])


def add(
    run_id: UUID, key: str, reason: str, detail: str, *, topic: str = "", due_at: datetime | None = None, **data: Any
) -> Wait:
    """Or returns the wait that is open for that key already."""
    values = [run_id, key, reason, topic, clean(diagnostic(detail)), json.dumps(clean_json(data)), due_at, clock.offset]
    if not (opened := prepared.rows(OPEN, values)):
        return open_for(run_id).get(key=key)
    events.log(run_id, "wait.opened", key, reason=reason, detail=detail)
    return prepared.instance(Wait, opened[0])


def close(waits: Iterable[Wait], outcome: str, *, actor: str = "") -> list[Wait]:
    closed = list(waits)
    if closed:
        prepared.rows(CLOSE, [clock.offset, outcome, [wait.id for wait in closed]])
        events.log_all(
            events.build(wait.run_id, "wait.closed", wait.key, actor=actor, reason=wait.reason, outcome=outcome)
            for wait in closed
        )
    return closed


def make_due(reason: str, topic: str) -> None:
    """Makes other runs' waits due, which needs none of their locks. The sweeper then wakes them."""
    Wait.objects.filter(closed_at=None, reason=reason, topic=topic).update(due_at=clock.expression())


def schedule(found: QuerySet[Wait], at: datetime | None = None, most: int | None = None) -> None:
    """Like `make_due`, for the oldest few. It passes over locked waits, so it is safe under any other lock."""
    free = found.filter(closed_at=None).select_for_update(no_key=True, skip_locked=True).order_by("id")
    # Not a subquery: PostgreSQL may run that again for each row, and it would then find the next few every time.
    Wait.objects.filter(id__in=list(free.values_list("id", flat=True)[:most])).update(due_at=at or clock.expression())
