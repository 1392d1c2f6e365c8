"""What the overview counts. Every count is capped, and every list is short."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from waypost.approvals.models import Request
from waypost.console.counting import COUNT_CAP, Count
from waypost.console.ops import listing
from waypost.runs import tenancy
from waypost.runs.database import sql
from waypost.runs.models import FINAL, Reason, Wait, Worker
from waypost.tools.effects import late
from waypost.tools.models import Effect, Provider

OPEN_STATES = [state for state in listing.STATES if state[0] not in FINAL]

CAUSES = f"""
SELECT state.status, state.reason, oldest.count, oldest.since
FROM unnest(%s::text[], %s::text[]) WITH ORDINALITY AS state (status, reason, place), LATERAL (
    SELECT count(*), min(changed_at) AS since FROM (
        SELECT changed_at FROM waypost_run WHERE {listing.IN_STATE} AND {{visible}}
        ORDER BY reason DESC, created_at LIMIT (SELECT %s)
    ) AS runs
) AS oldest ORDER BY state.place
"""
PEOPLE = """
SELECT count(*), count(*) FILTER (WHERE due_at < %s), min(created_at) FROM (
    SELECT due_at, created_at FROM waypost_request WHERE status = %s AND {visible} ORDER BY due_at LIMIT %s
) AS pending
"""


@dataclass(frozen=True)
class Cause:
    status: str
    reason: str
    count: Count
    since: datetime | None


def causes() -> list[Cause]:
    """Open runs by status and reason, most urgent first."""
    values = [*map(list, zip(*OPEN_STATES, strict=True)), COUNT_CAP + 1]
    found = sql.rows(CAUSES.format(visible=tenancy.condition()), values)
    return [Cause(status, reason, Count(n), since) for status, reason, n, since in found if n]


def people(now: datetime) -> dict[str, Any]:
    """By request and not by run: a run that is blocked in one branch may wait for a reviewer in another."""
    values = [now, Request.Status.PENDING.value, COUNT_CAP + 1]
    [(pending, overdue, since)] = sql.rows(PEOPLE.format(visible=tenancy.condition()), values)
    return {"pending": Count(pending), "overdue": Count(overdue), "since": since}


def with_run(effects: QuerySet[Effect]) -> QuerySet[Effect]:
    return effects.select_related("run").defer("result", "run__input", "run__result")


def unknown_effects() -> QuerySet[Effect]:
    """Oldest first. Those that their run is still looking up are left to it."""
    settling = Wait.objects.filter(
        run=OuterRef("run"), key=OuterRef("step_key"), closed_at=None, reason=Reason.SETTLING
    )
    return with_run(Effect.objects.filter(~Exists(settling), status=Effect.Status.UNKNOWN)).order_by("sent_at", "id")


def unchecked_duplicates() -> QuerySet[Effect]:
    return with_run(late.unchecked_duplicates())


def workers() -> list[Worker]:
    """The living and the silent. One that signed off is no news."""
    return list(Worker.objects.filter(stopped_at=None).order_by("-heartbeat_at")[:100])


def providers() -> list[Provider]:
    """Those in trouble first."""
    return list(Provider.objects.alias(working=Q(state=Provider.State.OK)).order_by("working", "name")[:30])
