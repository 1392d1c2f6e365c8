import threading

import redis
from django.db import connection

from tests.agents import spending, troubles, version_one, version_two
from tests.agents.payments import payments
from tests.support.in_process import make_user
from tests.support.launch import eventually
from tests.workers.test_races import in_thread, one_pass
from waypost import agent, signal, spawn, submit
from waypost.approvals import decisions
from waypost.approvals.models import Request
from waypost.runs import conf
from waypost.runs.database import clock
from waypost.runs.engine import journal
from waypost.runs.engine.execution import execute
from waypost.runs.engine.watch import Host
from waypost.runs.models import BudgetPolicy, Event, Run, Worker
from waypost.runs.state import blobs, broker, lifecycle
from waypost.runs.worker.executor import Executor
from waypost.testing import Sandbox


def test_nothing_that_arrives_early_twice_or_while_the_run_is_parking_is_missed_or_doubled(cluster, receiver):
    listener = submit(troubles.listens)
    for _ in range(2):
        assert cluster.command("signal", listener.id, "paid", '{"amount": 5}', "--key", "bank-1").returncode == 0
    cluster.start_worker()
    cluster.wait(listener, "waiting", "signal")
    signal(listener, "closed")
    assert blobs.readable(cluster.wait(listener).result) == [{"amount": 5}, None]
    assert Run.objects.get().signals.filter(name="paid").count() == 1

    parking = cluster.trap("before_parking")
    run = submit(payments, {"url": receiver.url, "how": "approved"})
    parking.wait()
    decisions.approve(Request.objects.get(), make_user("reviewer", "reviewer"))
    for _ in range(10):
        broker.publish("payments", 1)
    parking.release()
    cluster.wait(run)
    assert receiver.booked == {"rent": 1}
    assert Event.objects.filter(run=run.id, kind="run.status", data__status="running").count() == 2


def test_celery_executes_a_run_without_the_poll_and_after_redis_was_emptied(cluster, receiver):
    cluster.load("tests.agents.payments", "tests.agents.spending", "tests.agents.no_polling").start_worker()
    with redis.Redis.from_url(cluster.env["REDIS_URL"]) as client:
        for what in ("first", "second"):
            cluster.wait(submit(payments, {"url": receiver.url, "what": [what]}))
            client.flushall()

        # The executor has threads free, so only the submission takes a message, and the child none.
        BudgetPolicy.objects.create(name="capped")
        before = client.info("commandstats")["cmdstat_lpush"]["calls"]
        assert blobs.readable(cluster.wait(submit(spending.crowd, {"children": 1})).result) == 60
        assert client.info("commandstats")["cmdstat_lpush"]["calls"] == before + 1


def test_a_full_worker_leaves_messages_to_one_that_has_room(cluster, tmp_path, starts):
    cluster.load("tests.agents.troubles", "tests.agents.no_polling")
    quick = {"folder": str(tmp_path), "how": "sleep"}
    cluster.start_worker("--concurrency=1")
    cluster.wait(submit(troubles.dawdles, quick))
    submit(troubles.stands_by, {"folder": str(tmp_path)})
    eventually(lambda: starts("neighbour"))
    for _ in range(20):
        broker.publish("dawdles", 1)
    submit(troubles.dawdles, quick)
    with redis.Redis.from_url(cluster.env["REDIS_URL"]) as client:
        left = client.llen(broker.queue_name("dawdles", 1))
        cluster.command("runs")  # Far longer than a worker would take to swallow them.
        assert client.llen(broker.queue_name("dawdles", 1)) == left > 15
        cluster.start_worker()
        eventually(lambda: starts("sleep") == 2 and not client.llen(broker.queue_name("dawdles", 1)))


def test_versions_are_served_side_by_side_and_a_missing_one_is_named(cluster):
    stays, moves = submit(version_one.versioned), submit(version_one.versioned)
    new = submit(version_two.versioned)
    cluster.load("tests.agents.version_two").start_worker()
    for run in (stays, moves, new):
        signal(run, "go")
    assert blobs.readable(cluster.wait(new).result) == ["two", None]
    Run.objects.filter(version=1).update(changed_at=clock.now() - conf.lease())  # The grace for a deploy.
    for run in (stays, moves):
        cluster.wait(run, "blocked", "version_missing")
    assert "No live worker serves version 1 of versioned" in cluster.json("show", stays.id)["explanation"]

    assert cluster.json("resume", moves.id, "--accept")["version"] == 2
    assert blobs.readable(cluster.wait(moves).result) == ["two", None]
    cluster.load("tests.agents.version_one", "tests.agents.version_two").start_worker()
    assert blobs.readable(cluster.wait(stays).result) == ["one", None]
    assert eventually(lambda: Worker.objects.alive().count() == 2)


def test_a_parent_that_a_claim_passed_over_while_a_child_ended_is_looked_for_again(transactional_db, monkeypatch):
    @agent
    def part(): ...

    @agent
    def work():
        for child in [spawn(part), spawn(part)]:
            child.result()

    has_parent, may_end, polls = threading.Event(), threading.Event(), []

    def hold_the_parent(run, statement, *more):
        result = run(statement, *more)
        if statement == journal.FENCE_BELOW_PARENT:
            has_parent.set()
            assert may_end.wait(60)
        return result

    def end_the_second():
        with connection.execute_wrapper(hold_the_parent):
            execute(second, Host())

    with Sandbox():
        parent = submit(work)
        one_pass()
        first, second = (lifecycle.claim("test", [("part", 1)]) for _ in range(2))
        execute(first, Host())
        with in_thread(end_the_second):
            assert has_parent.wait(30)
            claimed = lifecycle.claim("test", [("work", 1)])
            may_end.set()
        assert (claimed, Run.objects.get(id=parent.id).status) == (None, "queued")

    executor = Executor(None, "test", 1, ["default"], isolated=False)
    monkeypatch.setattr(executor, "_queues", [broker.queue_name("work", 1)])
    monkeypatch.setattr(executor, "poll", lambda: polls.append(1))
    monkeypatch.setattr(broker, "is_silent", lambda: False)
    executor.after(first)
    assert not polls
    executor.after(second)
    assert polls
