"""Tells a second `accept` from a client's retry of the first: only the retry comes without a look at the new change."""

import json
from collections.abc import Iterable
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.http import HttpRequest

from waypost.runs.control import operating
from waypost.runs.database import sql
from waypost.runs.errors import Refused
from waypost.runs.models import BLOCKED_REASONS, Event, Reason, Run, Status
from waypost.runs.state import chains, lifecycle, waits

# It waits for no lock, since a reader holds no run's.
NOTE_READER = """
UPDATE waypost_wait SET data = data || %(mark)s::jsonb WHERE id IN (
    SELECT id FROM waypost_wait WHERE run_id = ANY(%(runs)s) AND closed_at IS NULL AND reason = ANY(%(reasons)s)
    AND NOT data @> %(mark)s::jsonb FOR NO KEY UPDATE SKIP LOCKED
)"""


def _mark(name: str) -> str:
    return f"read by {name}"


def note_reading(request: HttpRequest, runs: Iterable[Run]) -> None:
    """Before the answer is made, so that no block counts as read which opened after it."""
    if blocked := [run.id for run in runs if run.status == Status.BLOCKED]:
        mark = json.dumps({_mark(request.user.get_username()): True})
        sql.rows(NOTE_READER, {"mark": mark, "runs": blocked, "reasons": [str(one) for one in BLOCKED_REASONS]})


@transaction.atomic
def resume(run: Run, *, actor: str, accept: bool, **options: Any) -> Run:
    run = chains.lock_current(run, lifecycle.lock_below_parent)
    changes = [one for one in waits.load_open(run.id) if one.can_be_accepted or one.reason == Reason.VERSION_MISSING]
    if accept and any(_mark(actor) not in one.data for one in changes):
        own = Q(run__chain_id=run.chain_id) if run.chain_id else Q(run=run)
        if Event.objects.filter(own, kind="run.resumed", actor=actor, data__accept=True).exists():
            raise Refused(
                f"Run {run.id} has met another change since you last accepted one, so nothing was accepted. "
                "Read the run, and then send this again if you accept that change too."
            )
    return operating.resume(run, actor=actor, accept=accept, **options)
