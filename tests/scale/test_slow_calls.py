"""One worker with 200 runs, each inside a model call that does not answer until it is told to."""

import threading
from datetime import timedelta

import psutil
import pytest

from tests.agents import troubles
from tests.agents.spending import one_question
from tests.support.launch import eventually
from waypost import submit
from waypost.runs.database import sql
from waypost.runs.models import Event, RetryPolicy, Run, Step
from waypost.runs.state import blobs

RUNS = 200
CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'measured worker'"


def footprint(worker):
    supervisor = psutil.Process(worker.pid)
    memory = sum(process.memory_info().rss for process in [supervisor, *supervisor.children(recursive=True)])
    return memory, sql.rows(CONNECTIONS)[0][0]


@pytest.mark.exhaustive
def test_two_hundred_slow_calls_fit_one_worker_and_outlast_a_neighbour_that_hangs(cluster, model_server, tmp_path):
    RetryPolicy.objects.update(max_attempts=1, first_delay=timedelta(0), when_exhausted="raise")
    answering = threading.Event()
    model_server.add_model()
    model_server.respond = lambda request: answering.wait(240) and "Done."
    cluster.load("tests.agents.spending", "tests.agents.troubles")
    worker = cluster.start_worker(f"--concurrency={RUNS + 1}", PGAPPNAME="measured worker", WAYPOST_LEASE_SECONDS="15")
    try:
        slow = [submit(one_question).id for _ in range(RUNS)]
        eventually(lambda: model_server.under_way == RUNS, 180)

        hasty = cluster.wait(submit(one_question, {"timeout": 1}), "failed")
        assert "1 second" in hasty.detail
        hung = cluster.wait(submit(troubles.hangs, {"folder": str(tmp_path), "how": "sleep"}))
        assert "no result within its timeout" in blobs.readable(hung.result)
        # With the process that the hung step costs, and the one that replaces it.
        memory, connections = footprint(worker)
        assert memory < 10**9 and 0 < connections <= 30
    finally:
        answering.set()

    eventually(lambda: Run.objects.filter(id__in=slow, status="succeeded").count() == RUNS, 120)
    assert len(model_server.requests) == RUNS + 1
    assert not Step.objects.filter(run__in=slow, failures__gt=0).exists()
    assert not Event.objects.filter(run__in=slow, kind="run.crashed").exists()
