from datetime import timedelta

import pytest

from tests.agents import awaiting
from waypost import signal, submit
from waypost.runs.models import RetryPolicy
from waypost.runs.state import blobs


@pytest.fixture
def cluster(cluster):
    return cluster.load("tests.agents.awaiting")


def test_a_worker_killed_amid_gathered_writes_repeats_none(cluster, receiver):
    traps = [cluster.trap("after_call", "[1]/pay"), cluster.trap("after_checkpoint", "[2]/pay")]
    first = cluster.start_worker()
    run = submit(awaiting.pays_side_by_side, {"url": receiver.url, "what": ["a", "b", "c"]})
    for trap in traps:
        trap.wait()
    first.kill()
    cluster.start_worker()

    assert blobs.readable(cluster.wait(run).result) == 3
    assert receiver.booked == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_write_that_is_put_off_goes_out_once_on_whichever_worker(cluster, receiver, is_killed):
    first = cluster.start_worker()
    run = cluster.wait(submit(awaiting.pays_ahead_of_replay, {"url": receiver.url}), "waiting")
    trap = cluster.trap("before_parking")
    signal(run, "go")
    trap.wait()
    assert receiver.booked == {"a": 1}
    if is_killed:
        first.kill()
        cluster.start_worker()
    else:
        trap.release()
    cluster.wait(run)
    assert receiver.booked == {"a": 1, "b": 1, "c": 1}


def test_an_async_step_ends_at_its_timeout_even_if_it_blocks_the_loop(cluster, tmp_path, starts):
    RetryPolicy.objects.update(max_attempts=1, first_delay=timedelta(0), when_exhausted="raise")
    cluster.start_worker()
    for how in ("await", "block"):
        run = cluster.wait(submit(awaiting.hangs_async, {"folder": str(tmp_path), "how": how}))
        error, neighbour = blobs.readable(run.result)
        assert "no result within its timeout of 1 second" in error
        assert (starts(how), neighbour) == (1, "neighbour")
