import signal

import pytest

from tests.agents import troubles
from tests.agents.payments import payments
from tests.support.launch import alive, eventually
from waypost import submit
from waypost.runs.models import Event, Run, Worker


def test_a_healthy_step_that_lasts_three_leases_runs_once_even_with_the_gil_held(cluster, tmp_path, starts):
    cluster.env["WAYPOST_LEASE_SECONDS"] = "8"
    cluster.start_worker("--concurrency=1"), cluster.start_worker("--concurrency=1")
    inputs = {"folder": str(tmp_path), "seconds": 25}
    for run in [submit(troubles.dawdles, inputs | {"how": how}) for how in ("sleep", "gil")]:
        cluster.wait(run)
    assert (starts("sleep"), starts("gil")) == (1, 1)


def freeze_take_over_and_thaw(cluster, receiver, point, key, **inputs):
    trap = cluster.trap(point, key)
    frozen = cluster.start_worker()
    run = submit(payments, {"url": receiver.url} | inputs)
    trap.wait()
    frozen.freeze()
    cluster.start_worker()
    finished = cluster.wait(run)
    last_event = Event.objects.latest("id").id
    trap.release()
    frozen.send(signal.SIGCONT)
    eventually(lambda: "went to another worker" in frozen.output)
    assert Run.objects.get().steps_done == finished.steps_done
    return list(Event.objects.filter(id__gt=last_event).values_list("kind", flat=True))


def test_a_worker_thawed_after_takeover_saves_no_step_and_starts_no_effect(cluster, receiver):
    assert freeze_take_over_and_thaw(cluster, receiver, "after_call", "[a]/prepare", what=["a", "b"]) == []
    assert receiver.booked == {"a": 1, "b": 1}


def test_a_worker_that_stalls_between_intent_and_send_checks_its_lease_again(cluster, receiver):
    assert freeze_take_over_and_thaw(cluster, receiver, "after_intent", "pay") == []
    assert receiver.booked == {"rent": 1}


def test_a_run_is_taken_from_an_executor_that_is_frozen_under_a_live_supervisor(cluster, tmp_path):
    first = cluster.start_worker(WAYPOST_LEASE_SECONDS="4")
    run = submit(troubles.stands_by, {"folder": str(tmp_path)})
    cluster.wait(run, "running")
    first.executor.suspend()
    (tmp_path / "go").touch()
    cluster.start_worker()
    cluster.wait(run)


@pytest.mark.parametrize("signals", [1, 2])
def test_sigterm_hands_runs_back_at_no_cost_and_a_second_one_does_so_at_once(cluster, tmp_path, starts, signals):
    first = cluster.start_worker()
    run = submit(troubles.stands_by, {"folder": str(tmp_path)})
    eventually(lambda: starts("neighbour"))
    first.process.terminate()
    eventually(lambda: "Stopping" in first.output)
    if signals == 2:
        first.process.terminate()
        first.process.wait(60)
    (tmp_path / "go").touch()

    assert first.process.wait(60) == 0
    row = Run.objects.get()
    assert (row.status, row.crashes, row.steps.filter(failures__gt=0).count()) == ("queued", 0, 0)
    cluster.start_worker()
    cluster.wait(run)
    assert starts("neighbour") == signals


def test_no_call_outlives_its_supervisor(cluster, tmp_path, starts):
    worker = cluster.start_worker()
    submit(troubles.dawdles, {"folder": str(tmp_path), "how": "sleep", "seconds": 600})
    eventually(lambda: starts("sleep"))
    executor = worker.executor
    worker.process.kill()
    assert eventually(lambda: not alive(executor.pid))


def test_an_executor_takes_no_run_while_its_supervisor_is_frozen(cluster, tmp_path):
    inputs = {"folder": str(tmp_path), "how": "sleep"}
    frozen = cluster.start_worker(WAYPOST_LEASE_SECONDS="4")
    cluster.wait(submit(troubles.dawdles, inputs))
    frozen.process.send_signal(signal.SIGSTOP)
    eventually(lambda: not Worker.objects.alive().exists())
    run = submit(troubles.dawdles, inputs)
    other = cluster.start_worker()
    assert f":{other.pid}/" in cluster.wait(run).events.get(data__status="running").data["owner"]
