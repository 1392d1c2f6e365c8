"""The newest crashes and closed requests of some stretches of time, for the metrics and the overview's plots."""

from datetime import datetime, timedelta
from typing import Any

from waypost.runs import tenancy
from waypost.runs.database import sql

# A crash is judged by the first thing that follows it: progress or an ordinary wait, or else a block or a failure.
CRASHES = """
SELECT start, crash.data->>'loss', next.kind = 'step.finished' OR next.data->>'status' IN ('waiting', 'succeeded')
FROM unnest(%(starts)s::timestamptz[]) AS start
CROSS JOIN LATERAL (
    SELECT id, run_id, data FROM waypost_event WHERE kind = 'run.crashed' AND at >= start AND at < start + %(bucket)s
    {of_visible_run} ORDER BY at DESC LIMIT %(sample)s
) AS crash
LEFT JOIN LATERAL (
    SELECT kind, data FROM waypost_event
    WHERE run_id = crash.run_id AND (run_id, id) > (crash.run_id, crash.id) AND (
        kind = 'step.finished' OR kind = 'run.status' AND data->>'reason' NOT IN ('settling', 'paused')
        AND data->>'status' IN ('waiting', 'succeeded', 'blocked', 'failed')
    )
    ORDER BY run_id, id LIMIT 1
) AS next ON true
"""
APPROVALS = """
SELECT start, waited FROM unnest(%(starts)s::timestamptz[]) AS start, LATERAL (
    SELECT closed_at - created_at AS waited, status FROM waypost_request
    WHERE {visible} AND closed_at >= start AND closed_at < start + %(bucket)s ORDER BY closed_at DESC LIMIT %(sample)s
) AS closed WHERE status NOT IN ('withdrawn', 'edited')
"""


def crashes(starts: list[datetime], bucket: timedelta, sample: int) -> list[tuple[Any, ...]]:
    values = {"starts": starts, "bucket": bucket, "sample": sample}
    of_visible_run = f"AND EXISTS (SELECT FROM waypost_run WHERE id = run_id AND {tenancy.condition()})"
    return sql.rows(CRASHES.format(of_visible_run="" if tenancy.sees_all() else of_visible_run), values)


def approvals(starts: list[datetime], bucket: timedelta, sample: int) -> list[tuple[Any, ...]]:
    values = {"starts": starts, "bucket": bucket, "sample": sample}
    return sql.rows(APPROVALS.format(visible=tenancy.condition()), values)
