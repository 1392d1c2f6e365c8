"""What is known to be secret in each tree of runs. Rows stay as they were written, and are masked when shown."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.db.models import OuterRef, QuerySet, Value
from django.db.models.functions import Coalesce, Length, StrIndex, Substr

from waypost.runs import limits
from waypost.runs.database import prepared, sql
from waypost.runs.masking import SHORTEST, Mask
from waypost.runs.models import SecretValue

ADD = """
INSERT INTO waypost_secretvalue (tree_id, value, digest)
SELECT %s, value, sha256(convert_to(value, 'UTF8')) FROM unnest(%s::text[]) AS value ON CONFLICT DO NOTHING
"""
IN_ORDER = "SELECT value FROM waypost_secretvalue WHERE tree_id = %s ORDER BY id"
OF_RUNS = """
SELECT runs, ARRAY(SELECT value FROM waypost_secretvalue WHERE tree_id = tree) FROM (
    SELECT coalesce(root_id, id) AS tree, array_agg(id) AS runs FROM waypost_run WHERE id = ANY(%s::uuid[]) GROUP BY 1
) AS trees
"""


def add(tree_id: UUID, values: Iterable[str]) -> None:
    # In order, so that two runs of a tree that add the same values cannot deadlock.
    if stored := sorted(json.dumps(value) for value in values if len(value) >= SHORTEST):
        prepared.rows(ADD, [tree_id, stored])


def pass_on(tree_id: UUID, successor_id: UUID, *, quoted: Any) -> None:
    """The newest, in their order, and any that its input quotes. All of them would grow with the chain."""
    known = [value for (value,) in sql.rows(IN_ORDER, [tree_id])]
    older, newest = known[: -limits.SECRETS_HANDED_OVER], known[-limits.SECRETS_HANDED_OVER :]
    if kept := [value for value in older if from_stored([value]).data(quoted) != quoted] + newest:
        prepared.rows(ADD, [successor_id, kept])


def from_stored(values: Iterable[str]) -> Mask:
    return Mask(map(json.loads, values))


def run_of(row: Any) -> UUID | None:
    """The id of a run, or of the run that a row belongs to."""
    return row.id if hasattr(row, "root_id") else getattr(row, "run_id", None)


def masks(run_ids: Iterable[UUID | None]) -> dict[UUID | None, Mask]:
    """By run, in one query. Any other key gives a mask that hides nothing."""
    found: dict[UUID | None, Mask] = defaultdict(Mask)
    if ids := list({id for id in run_ids if id}):
        for runs, values in sql.rows(OF_RUNS, [ids]):
            found.update(dict.fromkeys(runs, from_stored(values)))
    return found


def mask(run_id: UUID | None) -> Mask:
    return masks([run_id])[run_id]


def showing(text: str, run_ids: Iterable[UUID]) -> list[UUID]:
    """Those of the runs in which the text is not masked. A search that found the others would confirm a secret."""
    found = masks(ids := list(run_ids))
    return [id for id in ids if found[id].text(text) == text]


def within(texts: list[str], run: str) -> QuerySet[SecretValue]:
    """A subquery: the secrets that these texts hold, of the run at that prefix of the outer query, such as `run__`."""
    known = SecretValue.objects.filter(tree=Coalesce(OuterRef(f"{run}root_id"), OuterRef(f"{run}id")))
    unquoted = Substr("value", 2, Length("value") - 2)
    return known.alias(place=StrIndex(Value(json.dumps(texts)), unquoted)).filter(place__gt=0)
