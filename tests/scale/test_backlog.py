"""More queued runs than the workers can take at once."""

import time

import pytest
import redis

from benchmarks.cloning import clone
from tests.agents import version_one
from tests.agents.payments import payments
from tests.support.in_process import make_user
from tests.support.launch import eventually
from waypost import agent, step, submit
from waypost.approvals import decisions
from waypost.approvals.models import Request
from waypost.runs.engine import session
from waypost.runs.engine.execution import execute
from waypost.runs.engine.watch import Host
from waypost.runs.models import Event, Run
from waypost.runs.state import broker, celery_app, lifecycle

BACKLOG = celery_app.LONGEST_QUEUE + 50


@pytest.mark.exhaustive
def test_a_backlog_floods_no_broker_and_goes_after_an_approved_run_and_past_unserved_ones(cluster, receiver):
    worker = cluster.load("tests.agents.payments").start_worker()
    approved = cluster.wait(submit(payments, {"url": receiver.url, "how": "approved"}), "waiting", "approval")
    worker.stop()
    clone(submit(version_one.versioned).id, BACKLOG - 1)
    for _ in range(BACKLOG):
        submit(payments, {"url": receiver.url, "what": []})
    decisions.approve(Request.objects.get(), make_user("reviewer", "reviewer"))
    before, lengths = Event.objects.latest("id").id, []

    def drained():
        lengths.append(client.llen(broker.queue_name("payments", 1)))
        return not Run.objects.filter(status__in=["queued", "running"]).exists()

    cluster.start_worker("--concurrency=4", WAYPOST_LEASE_SECONDS="4")
    with redis.Redis.from_url(cluster.env["REDIS_URL"]) as client:
        eventually(drained, 180)

    assert 0 < max(lengths) <= celery_app.LONGEST_QUEUE
    claims = Event.objects.filter(id__gt=before, kind="run.status", data__status="running").order_by("id")
    assert approved.id in claims.values_list("run", flat=True)[:4]
    assert Run.objects.filter(status="succeeded").count() == BACKLOG + 1
    assert Run.objects.filter(reason="version_missing").count() == BACKLOG


def test_a_run_whose_replay_outlasts_its_time_slice_still_gains_a_step_in_every_pass(sandbox, monkeypatch):
    monkeypatch.setattr(session, "SLICE_SECONDS", 0)
    monkeypatch.setattr(session, "SLICE_PER_REPLAY", 0)

    class Crowded(Host):
        def has_queue(self, run):
            return True

    @step
    def think(number: int): ...

    @agent
    def long():
        time.sleep(0.01)
        for number in range(4):
            think(number)

    submit(long)
    progress = []
    while len(progress) < 10 and (run := lifecycle.claim("test", [("long", 1)])):
        execute(run, Crowded())
        progress.append(Run.objects.get().steps_done)
    assert (progress, Run.objects.get().status) == ([1, 2, 3, 4], "succeeded")
