from contextlib import suppress
from datetime import timedelta

import psutil
import pytest

from tests.agents import troubles
from tests.support.launch import alive, eventually
from waypost import submit
from waypost.runs.control.explain import explanation
from waypost.runs.models import Event, RetryPolicy, Run
from waypost.runs.state import blobs


@pytest.fixture(autouse=True)
def two_quick_attempts(transactional_db):
    RetryPolicy.objects.update(max_attempts=2, first_delay=timedelta(0), when_exhausted="raise")


def assert_uncharged(run):
    row = Run.objects.get(id=run.id)
    assert (row.crashes, list(row.steps.values_list("failures", flat=True))) == (0, [0] * row.steps.count())


def test_a_hung_step_ends_at_its_timeout_and_the_only_slot_comes_back(cluster, tmp_path, starts):
    cluster.start_worker("--concurrency=1")
    hung = submit(troubles.hangs, {"folder": str(tmp_path), "how": "sleep"})
    next_in_line = submit(troubles.dawdles, {"folder": str(tmp_path), "how": "gil"})

    assert "no result within its timeout of 2 seconds" in blobs.readable(cluster.wait(hung).result)
    assert starts("sleep") == Event.objects.filter(kind="attempt.timed_out").count() == 2
    cluster.wait(next_in_line)


@pytest.mark.parametrize("how", ["sleep", "gil"])
def test_the_neighbour_of_a_hung_step_is_charged_nothing(cluster, tmp_path, starts, how):
    cluster.start_worker()
    neighbour = submit(troubles.stands_by, {"folder": str(tmp_path)})
    eventually(lambda: starts("neighbour"))
    assert "AttemptTimedOut" in blobs.readable(
        cluster.wait(submit(troubles.hangs, {"folder": str(tmp_path), "how": how})).result
    )
    assert_uncharged(neighbour)
    (tmp_path / "go").touch()
    cluster.wait(neighbour)
    assert_uncharged(neighbour)
    # Only a held GIL forces the neighbour's step to start again.
    assert starts("neighbour") == (2 if how == "gil" else 1)


@pytest.mark.parametrize(("how", "limit"), [("kill", 3), ("exit", 2)])
def test_a_step_that_kills_its_process_is_blocked_at_the_policys_count_while_others_go_on(
    cluster, tmp_path, starts, how, limit
):
    RetryPolicy.objects.update(max_crashes=limit)
    cluster.start_worker()
    neighbour = submit(troubles.stands_by, {"folder": str(tmp_path)})
    eventually(lambda: starts("neighbour"))
    killer = cluster.wait(submit(troubles.dawdles, {"folder": str(tmp_path), "how": how}), "blocked", "crash_loop")

    assert starts(how) == limit and f"died {limit} times in a row in dawdle#0" in explanation(killer)
    assert_uncharged(neighbour)
    (tmp_path / "go").touch()
    cluster.wait(neighbour)


def test_a_timed_out_write_is_killed_before_it_is_sent_again(cluster, receiver, tmp_path):
    cluster.start_worker()
    run = cluster.wait(submit(troubles.pays_slowly, {"url": receiver.url, "folder": str(tmp_path)}))
    (tmp_path / "send").touch()
    cluster.wait(submit(troubles.dawdles, {"folder": str(tmp_path), "how": "sleep", "seconds": 1}))
    assert (receiver.booked, run.steps.get().failures) == ({"rent": 1}, 1)


def test_a_timed_out_write_that_cannot_be_killed_yet_keeps_its_run(cluster, receiver, tmp_path, starts):
    worker = cluster.start_worker()
    submit(troubles.stands_by, {"folder": str(tmp_path)})
    eventually(lambda: starts("neighbour"))
    run = submit(troubles.pays_slowly, {"url": receiver.url, "folder": str(tmp_path)})
    eventually(lambda: "outlived its timeout" in worker.output)
    cluster.wait(submit(troubles.dawdles, {"folder": str(tmp_path), "how": "sleep", "seconds": 3}))
    (tmp_path / "send").touch()

    cluster.wait(run)
    assert (receiver.booked, receiver.searches, starts("neighbour")) == ({"rent": 1}, 0, 1)


def test_agent_code_that_never_makes_a_call_is_blocked(cluster):
    cluster.start_worker(
        WAYPOST_LEASE_SECONDS="2", WAYPOST_TOOL_TIMEOUT_SECONDS="2.5", WAYPOST_STEP_TIMEOUT_SECONDS="2.5"
    )
    assert "without making a durable call" in explanation(cluster.wait(submit(troubles.spins), "blocked", "error"))


def test_a_program_that_a_timed_out_call_started_is_ended_with_it(cluster, tmp_path):
    RetryPolicy.objects.update(max_attempts=1)
    cluster.start_worker()
    cluster.wait(submit(troubles.hangs, {"folder": str(tmp_path), "how": "program"}))
    eventually(lambda: not alive(int((tmp_path / "pid").read_text())))


@pytest.mark.parametrize(
    ("killed", "then"),
    [
        ("executor", "sleep"),
        pytest.param("supervisor", "sleep", marks=pytest.mark.exhaustive),
        ("supervisor", "gil"),
        ("reaper", "gil"),
        ("supervisor executor", "sleep"),
        pytest.param("supervisor reaper", "sleep", marks=pytest.mark.exhaustive),
        pytest.param("group", "sleep", marks=pytest.mark.exhaustive),
    ],
)
def test_no_program_of_a_crashed_call_runs_beside_its_retry(cluster, tmp_path, killed, then):
    worker = cluster.start_worker(WAYPOST_LEASE_SECONDS="8")  # The programs must be gone when it runs out.
    run = submit(troubles.starts_programs, {"folder": str(tmp_path), "then": then})
    pids = tmp_path / "pids"
    eventually(lambda: pids.exists() and len(pids.read_text().split()) == 4)
    programs = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
    supervisor = psutil.Process(worker.pid)
    (reaper,) = supervisor.children()
    executor = programs.pop(0)
    try:
        if killed == "group":
            worker.close()
        else:
            for name in killed.split():
                with suppress(psutil.NoSuchProcess):
                    {"supervisor": supervisor, "reaper": reaper, "executor": executor}[name].kill()
        if killed not in ("executor", "reaper"):
            cluster.start_worker()
        survivors = blobs.readable(cluster.wait(run).result)
        # With the reaper gone, a program that had already lost its parent is out of everybody's reach.
        assert survivors == ([programs[-1].pid] if "reaper" in killed else [])
    finally:
        for program in programs:
            with suppress(psutil.NoSuchProcess):
                program.kill()


def test_a_worker_that_stops_in_good_order_leaves_the_programs_of_finished_calls_alone(cluster, tmp_path):
    worker = cluster.start_worker()
    run = cluster.wait(submit(troubles.starts_programs, {"folder": str(tmp_path), "then": ""}))
    programs = [psutil.Process(pid) for pid in blobs.readable(run.result)[1:]]
    try:
        assert worker.stop() == 0
        assert [alive(program.pid) for program in programs] == [True] * 3
    finally:
        for program in programs:
            program.kill()
