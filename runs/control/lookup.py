"""Finds rows by what people type: an id, a start of one that only one row has, or a step's key."""

import re
from typing import TypeVar
from uuid import UUID

from django.db.models import Model, QuerySet

from waypost.runs.database import sql
from waypost.runs.errors import Refused
from waypost.runs.models import Run, Step
from waypost.runs.state import secrets
from waypost.runs.text import clean

M = TypeVar("M", bound=Model)

SUBTREE = """
WITH RECURSIVE tree AS (
    SELECT id, steps_done, epoch FROM waypost_run WHERE id = %(owner)s
    UNION ALL
    SELECT run.id, run.steps_done, run.epoch FROM waypost_run AS run JOIN tree ON run.parent_id = tree.id
)"""


def by_id(rows: QuerySet[M], typed: object, what: str) -> M:
    digits = str(typed).strip().lower().replace("-", "")
    if not re.fullmatch("[0-9a-f]{4,32}", digits):
        raise Refused(f"There is no {what} {str(typed)[:80]!r}: give its id, or at least its first 4 characters.")
    found = list(rows.filter(pk__range=(UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))))[:2])
    if not found:
        raise Refused(f"There is no {what} {typed}.")
    if len(found) > 1:
        raise Refused(f"More than one {what} has an id that starts with {typed}: give more of it.")
    return found[0]


def run(typed: object) -> Run:
    return typed if isinstance(typed, Run) else by_id(Run.objects.all(), typed, "run")


def step(run: Run, typed: str) -> Step:
    if found := run.steps.filter(key=clean(typed)).first() or _by_masked_key(run, typed):
        return found
    raise Refused(
        f"Run {run.id} has no step {typed!r}. `show {run.short_id}{' --exact' * bool(run.chain_id)}` lists its keys."
    )


def _by_masked_key(run: Run, shown: str) -> Step | None:
    mask = secrets.mask(run.id)
    ids = [id for id, key in run.steps.values_list("id", "key") if mask.text(key) == shown] if mask else []
    if len(ids) > 1:
        raise Refused(f"{len(ids)} steps are shown as {shown!r}. Put the secret in, or open the step in the console.")
    return run.steps.filter(id__in=ids).first()


def with_descendants(run_id: UUID) -> list[UUID]:
    return [id for (id,) in sql.rows(f"{SUBTREE} SELECT id FROM tree", {"owner": run_id})]


def steps_in_tree(run_id: UUID) -> int:
    return sql.rows(f"{SUBTREE} SELECT sum(steps_done)::bigint FROM tree", {"owner": run_id})[0][0]
