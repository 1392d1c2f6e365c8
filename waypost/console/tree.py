"""A page about a run covers its tree: the run and all that descend from it."""

from collections.abc import Sequence
from uuid import UUID

from django.db.models.expressions import RawSQL

from waypost.runs.database import sql
from waypost.runs.models import Run
from waypost.tools.models.effect import WENT_OUT

TREES = """
WITH RECURSIVE member (top, id, attached) AS (
    SELECT id, id, true FROM unnest(%s::uuid[]) AS id
    UNION ALL
    SELECT top, child.id, attached AND NOT child.detached FROM member JOIN waypost_run AS child ON parent_id = member.id
)"""
# Through an array, so that PostgreSQL looks each run up and walks no table.
MEMBERS = f"SELECT unnest(ARRAY({TREES} SELECT DISTINCT id FROM member WHERE attached OR %s))"
SENT = f"""{TREES}
SELECT top, sum((SELECT count(*) FROM waypost_effect WHERE run_id = member.id AND status = ANY(%s)))::int
FROM member GROUP BY top"""


def of(*run_ids: UUID, detached: bool = True) -> list[UUID] | RawSQL:
    """For `run__in=`. Without `detached`, only the runs that end with these."""
    if not Run.objects.filter(parent__in=run_ids).exists():
        return list(run_ids)
    return RawSQL(MEMBERS, [list(run_ids), detached])


def sent(runs: Sequence[Run]) -> dict[UUID, int]:
    """By run: how many actions of its tree went out."""
    return dict(sql.rows(SENT, [[run.id for run in runs], WENT_OUT]))
