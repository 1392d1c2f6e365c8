"""Finds runs for the list and for bulk actions, with work that does not grow with the number of runs."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from uuid import UUID

from django.db.models import Q, QuerySet

from waypost.runs import labels, tenancy
from waypost.runs.database import sql
from waypost.runs.models import BLOCKED_REASONS, WAITING_REASONS, Run, Status
from waypost.runs.models.states import FAILED_REASONS
from waypost.runs.state import chains, secrets

REASONS_OF = {"blocked": BLOCKED_REASONS, "waiting": WAITING_REASONS, "failed": FAILED_REASONS}
STATES = [(status, reason) for status in Status.values for reason in REASONS_OF.get(status, [""])]

# Given `=`, PostgreSQL may walk all runs by age in search of a rare state. A range of one keeps the reason in the sort
# order, which only the indexes by state can supply. A limit given as a subquery then keeps it from sorting a whole
# state that it takes to be small.
IN_STATE = "status = state.status AND reason BETWEEN state.reason AND state.reason"

# One short index scan for each status and reason, so a rare state costs no more than a common one.
NEWEST = f"""
SELECT run.id FROM unnest(%(statuses)s::text[], %(reasons)s::text[]) AS state (status, reason), LATERAL (
    SELECT id, created_at FROM waypost_run
    WHERE {IN_STATE} AND {{visible}} AND (%(agent)s = '' OR agent = %(agent)s)
      AND (%(at)s::timestamptz IS NULL OR (created_at <= %(at)s AND (created_at < %(at)s OR id < %(id)s)))
    ORDER BY reason, created_at DESC FETCH FIRST (SELECT %(limit)s) ROWS WITH TIES
) AS run ORDER BY run.created_at DESC, run.id DESC LIMIT %(limit)s
"""

# Hops through the index from one name to the next.
AGENTS = """
WITH RECURSIVE found (agent) AS (
    SELECT min(agent) FROM waypost_run WHERE {visible}
    UNION ALL
    SELECT (SELECT min(agent) FROM waypost_run WHERE {visible} AND agent > found.agent)
    FROM found WHERE agent IS NOT NULL
)
SELECT agent FROM found WHERE agent IS NOT NULL LIMIT 1000
"""


def agent_names() -> list[str]:
    return [name for (name,) in sql.rows(AGENTS.format(visible=tenancy.condition()), [])]


def newest(
    limit: int,
    *,
    status: str = "",
    reason: str = "",
    agent: str = "",
    q: str = "",
    label: Mapping[str, str] | None = None,
    after: Run | None = None,
) -> QuerySet[Run]:
    runs = Run.objects.defer("input", "result").order_by("-created_at", "-id")
    if q or label:
        wanted = {name: value for name, value in (("status", status), ("reason", reason), ("agent", agent)) if value}
        runs = runs.filter(_older_than(after), labels.having(label or {}), **wanted)
        latest = runs.exclude(status__in=chains.unlisted(status))
        if q:
            found = [*islice(_with_part_of_key(latest, q, limit), limit), *_with_start_of_id(runs, q)]
            return runs.filter(id__in=found)[:limit]
        return latest[:limit]
    statuses = [one for one in Status.values if status in ("", one) and one not in chains.unlisted(status)]
    states = [state for state in STATES if state[0] in statuses and reason in ("", state[1])]
    values = {
        "statuses": [state[0] for state in states],
        "reasons": [state[1] for state in states],
        "agent": agent,
        "at": after and after.created_at,
        "id": after and after.id,
        "limit": limit,
    }
    return runs.filter(id__in=[found for (found,) in sql.rows(NEWEST.format(visible=tenancy.condition()), values)])


def _older_than(run: Run | None) -> Q:
    return Q(created_at__lte=run.created_at) & (~Q(created_at=run.created_at) | Q(id__lt=run.id)) if run else Q()


def _with_part_of_key(runs: QuerySet[Run], text: str, batch_size: int) -> Iterator[UUID]:
    """In the key as it is shown, or a search would give a secret away letter by letter."""
    rest = keyed = runs.exclude(key="").filter(key__icontains=text).defer(None).only("key", "created_at")
    while batch := list(rest[:batch_size]):
        masks = secrets.masks(run.id for run in batch)
        yield from (run.id for run in batch if not masks[run.id] or text.lower() in masks[run.id].text(run.key).lower())
        if len(batch) < batch_size:
            return
        rest = keyed.filter(_older_than(batch[-1]))


def _with_start_of_id(runs: QuerySet[Run], text: str) -> list[UUID]:
    if not re.fullmatch("[0-9a-f]{4,32}", digits := text.lower().replace("-", "")):
        return []
    ids = (UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f")))
    return list(runs.filter(id__range=ids).order_by().values_list("id", flat=True))
