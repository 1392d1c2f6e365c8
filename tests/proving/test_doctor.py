import json
from datetime import timedelta

import pytest
from django.db.migrations.recorder import MigrationRecorder

from tests.support.launch import eventually
from waypost import agent, sleep, tool
from waypost.checks import health
from waypost.local.home import free_port
from waypost.runs.database import clock
from waypost.runs.models import Event, Run, Wait, Worker
from waypost.tools.effects import holding, late, ledger
from waypost.tools.models import Effect


def examine(**options):
    found = health.examine(**{"probe_seconds": 0.1, "every_run": False} | options)
    return {result.name: f"{result.status}: {result.detail}" for result in found}


def heartbeat(serves=("waypost.probe@1",), swept=timedelta(0)):
    """What a worker leaves in the database, with no worker behind it."""
    now = clock.now()
    times = {"started_at": now, "heartbeat_at": now, "expires_at": now + timedelta(hours=1), "swept_at": now - swept}
    return Worker.objects.create(host="box", pid=1, concurrency=4, serves=list(serves), **times)


@pytest.fixture
def sleeper(sandbox):
    @tool
    def pay():
        pass

    @agent
    def sleeper():
        pay()
        sleep(60)

    return sandbox.run(sleeper)


def test_a_healthy_installation_passes_and_the_probe_leaves_nothing_behind(cluster):
    cluster.start_worker()
    eventually(Worker.objects.alive().exclude(swept_at=None).exists)

    report = cluster.json("doctor", "--timeout=60")
    assert report["ok"] and [check["status"] for check in report["checks"]] == ["ok"] * 10
    assert (Run.objects.count(), Event.objects.count()) == (0, 0)


def test_servers_that_do_not_answer_fail_and_what_depends_on_them_is_skipped(cluster):
    port = free_port()
    result = cluster.command(
        "doctor", "--json", DATABASE_URL=f"postgres://x@127.0.0.1:{port}/x", REDIS_URL=f"redis://127.0.0.1:{port}"
    )
    statuses = {check["name"]: check["status"] for check in json.loads(result.stdout)["checks"]}
    assert (result.returncode, statuses.pop("database"), statuses.pop("broker")) == (1, "failed", "failed")
    assert set(statuses.values()) == {"skipped"}


def test_a_migration_that_is_not_applied_is_named(db):
    last = MigrationRecorder.Migration.objects.filter(app="sessions").get()
    last.delete()
    assert examine()["migrations"].startswith(f"failed: Not applied: sessions.{last.name}")


def test_with_no_worker_the_worker_and_the_sweeper_fail(db):
    found = examine()
    assert found["worker"].startswith("failed: No worker") and found["sweeper"].startswith("failed")


def test_a_worker_with_a_heartbeat_that_takes_no_work_fails(db):
    heartbeat()
    found = examine()
    assert found["worker"].startswith("failed: A probe run was still queued") and found["sweeper"].startswith("ok")
    assert not Run.objects.exists()


def test_a_sweeper_that_has_stopped_fails(db):
    heartbeat(swept=timedelta(minutes=5))
    assert examine()["sweeper"].startswith("failed: The last sweep was")


def test_a_sweeper_that_leaves_a_timer_overdue_fails(sleeper):
    heartbeat()
    Wait.objects.update(due_at=clock.now() - timedelta(minutes=5))
    assert sleeper.id in examine()["sweeper"]


def test_open_runs_that_no_worker_serves_fail(sleeper):
    heartbeat(["sleeper@2"])
    assert examine()["served"].startswith("failed: No live worker serves sleeper version 1 (1 open)")
    heartbeat(["sleeper@1"])
    assert examine()["served"].startswith("ok")


def test_a_row_that_the_events_do_not_explain_fails(sleeper):
    assert examine()["history"].startswith("ok")
    Effect.objects.update(status="undone")
    assert f"run {sleeper.id}: effect pay#0 is undone, but the events say done" in examine()["history"]
    Effect.objects.update(status="done")


def test_old_runs_are_compared_on_request(sleeper, monkeypatch):
    monkeypatch.setattr(health, "ENDED_RUNS_COMPARED", 0)
    sleeper.cancel()
    Run.objects.update(version=2)
    assert "0 of 1" in examine()["history"]
    assert examine(every_run=True)["history"].startswith("failed")
    Run.objects.update(version=1)


def test_a_duplicated_effect_and_a_hold_fail(sleeper):
    Effect.objects.update(duplicated=True)
    ledger.log(Effect.objects.get(), "effect.duplicate")
    holding.hold(actor="admin", reason="the bank is down")
    found = examine()
    assert found["duplicates"].startswith("failed") and sleeper.id in found["duplicates"]
    assert found["hold"].startswith("failed") and "the bank is down" in found["hold"]
    ledger.log(Effect.objects.get(), late.DUPLICATE_CHECKED)
    assert not examine()["duplicates"].startswith("failed")
