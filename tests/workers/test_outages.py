"""Redis and PostgreSQL fail under live runs. These tests have servers of their own, and use commands alone."""

import signal
import subprocess
import sys

import pytest

from tests.support.cluster import ROOT, Cluster
from tests.support.launch import eventually

SUBMIT = """
import django, sys, time; django.setup()
import celery, waypost, tests.agents.payments
started = time.monotonic()
for number in range({count}):
    waypost.submit("{agent}", {{"url": "{url}", "name": f"{name}{{number}}"}})
print(time.monotonic() - started)
"""


@pytest.fixture
def cluster(own_servers, tmp_path):
    cluster = Cluster(own_servers.env, tmp_path / "cluster").load("tests.agents.payments")
    yield cluster
    cluster.close()


def submit(cluster, url, count, name="run", agent="pays_in_rounds"):
    """Returns how long the submissions took, apart from starting Python."""
    code = SUBMIT.format(count=count, url=url, name=name, agent=agent)
    env = cluster.env | {"DJANGO_SETTINGS_MODULE": "waypost.config.settings"}
    return float(
        subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=env, capture_output=True, check=True).stdout
    )


def query(servers, statement):
    with servers.postgres.connect() as connection:
        return connection.execute(statement).fetchall()


def wait_until_all_succeed(servers, count):
    eventually(
        lambda: query(servers, "SELECT status, count(*) FROM waypost_run GROUP BY 1") == [("succeeded", count)], 120
    )


def test_twenty_runs_finish_once_each_through_three_losses_of_redis_and_restarts_of_postgresql(
    cluster, own_servers, receiver
):
    cluster.start_worker(), cluster.start_worker()
    traps = [cluster.trap("after_call", f"pay_unhurried#{number}") for number in (0, 2, 4)]
    submit(cluster, receiver.url, 20)
    for round_, trap in enumerate(traps):
        trap.wait()
        own_servers.redis.flush()
        own_servers.redis.restart()
        if round_ < 2:
            # The result of a tool that cannot be looked up is in hand while the database is gone.
            own_servers.postgres.stop()
            trap.release()
            own_servers.postgres.start()
        else:
            trap.release()
    wait_until_all_succeed(own_servers, 20)
    assert list(receiver.booked.values()) == [1] * 120


def test_a_worker_does_not_wait_for_a_database_that_refuses_its_password(cluster, own_servers):
    result = cluster.command("worker", DATABASE_URL=own_servers.postgres.url.replace("waypost:", "waypost:wrong"))
    assert (result.returncode, "password authentication failed" in result.stderr) == (2, True), result.stderr


def test_a_worker_waits_for_postgresql_to_start_and_does_a_sweep_again_that_it_dies_under(
    cluster, own_servers, receiver
):
    own_servers.postgres.stop()
    worker = cluster.start_worker()
    eventually(lambda: "The worker waits for the database" in worker.output, 60)
    own_servers.postgres.start()
    submit(cluster, receiver.url, 3, agent="sleeps_then_pays")
    eventually(lambda: query(own_servers, "SELECT count(*) FROM waypost_run WHERE reason = 'timer'") == [(3,)])
    blocker = own_servers.postgres.connect()
    blocker.execute("UPDATE waypost_step SET due_at = now()")
    blocker.execute("BEGIN; LOCK waypost_event")
    with own_servers.postgres.connect() as other:
        other.execute("UPDATE waypost_wait SET due_at = now()")
    # The sweeper has closed a wait, and is stuck before it can log that.
    eventually(lambda: query(own_servers, "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock'"))
    own_servers.postgres.restart()
    blocker.close()

    wait_until_all_succeed(own_servers, 3)
    assert list(receiver.booked.values()) == [1] * 3


def test_a_submit_while_redis_is_frozen_or_down_returns_promptly_and_runs(cluster, own_servers, receiver):
    cluster.start_worker()
    own_servers.redis.send(signal.SIGSTOP)
    try:
        frozen = submit(cluster, receiver.url, 2, "frozen")
    finally:
        own_servers.redis.send(signal.SIGCONT)
    own_servers.redis.stop()
    down = submit(cluster, receiver.url, 2, "down")
    wait_until_all_succeed(own_servers, 4)
    assert max(frozen, down) < 15  # With no timeouts, Celery waits over 25 s.
