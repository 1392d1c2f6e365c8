"""A database full of waiting runs, and the work that must not slow down as it fills."""

import math
from collections.abc import Callable
from functools import partial

from django.contrib.auth.models import Group, User
from django.db import transaction
from django.test import Client

import waypost
from benchmarks.cloning import clone
from benchmarks.programs import for_waypost
from waypost.approvals import decisions
from waypost.approvals.models import Request
from waypost.runs.database import sql
from waypost.runs.engine.execution import execute
from waypost.runs.engine.watch import Host
from waypost.runs.models import Event, Run
from waypost.runs.state import lifecycle
from waypost.runs.worker import sweeper

EVENTS_PER_RUN = 10
SERVED = [("steps", 1), ("decision", 1), ("parked", 1)]
PAGES = {"inbox": "/inbox/", "run_list": "/runs/", "overview": "/overview/"}

# In the order of their index, which is several times faster.
PAD_EVENTS = """
INSERT INTO waypost_event (run_id, at, kind, key, data)
SELECT id, created_at, 'step.finished', 'nothing#' || generate_series(1, %s), '{"status": "verified"}'
FROM (SELECT id, created_at FROM waypost_run ORDER BY id) AS run
"""


def gather(waiting: int) -> None:
    """Half wait for approval and half for a signal. A tenth as many again are queued, and as many were rejected."""
    reviewer = User.objects.create_user("reviewer")
    reviewer.groups.add(Group.objects.get(name="waypost:reviewer"))
    rejected = _started(for_waypost.decision)
    decisions.reject(Request.objects.get(), reviewer, "Not this one.")
    advance()
    asking, listening = _started(for_waypost.decision), _started(for_waypost.parked)
    queued = waypost.submit(for_waypost.steps, {"tag": "queued", "count": 1}).id
    for run, count in (
        (asking, waiting // 2),
        (listening, waiting // 2),
        (rejected, waiting // 10),
        (queued, waiting // 10),
    ):
        clone(run, count - 1)
    sql.rows(PAD_EVENTS, [math.ceil((EVENTS_PER_RUN * waiting - Event.objects.count()) / Run.objects.count())])
    sql.rows("ANALYZE")


def _started(agent: Callable[..., object]) -> str:
    run = waypost.submit(agent, {"tag": "crowd"})
    advance()
    return run.id


def advance() -> None:
    while run := lifecycle.claim("crowd", SERVED):
        execute(run, Host())


def work(pages: dict[str, str] = PAGES) -> dict[str, Callable[[], object]]:
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.get(username="reviewer"))
    return {"sweep": sweeper.sweep, "claim": _claim} | {
        name: partial(_open, client, url) for name, url in pages.items()
    }


def _claim() -> None:
    with transaction.atomic():
        if not lifecycle.claim("crowd", SERVED):
            raise RuntimeError("There was no run to claim.")
        transaction.set_rollback(True)


def _open(client: Client, url: str) -> str:
    if (page := client.get(url)).status_code != 200:
        raise RuntimeError(f"{url} answered {page.status_code}.")
    return page.text
