import time
from datetime import timedelta

from tests.agents import troubles
from tests.api.conftest import Caller
from tests.support.launch import eventually
from tests.support.troubles import signed_in, text
from waypost import reports, submit
from waypost.runs.database import clock
from waypost.runs.engine.watch import Activity
from waypost.runs.models import Run, Step, Worker
from waypost.runs.state import lifecycle, under_way
from waypost.runs.worker.activity import Entry
from waypost.runs.worker.presence import Presence


def test_a_long_step_is_named_with_its_time_though_it_has_no_row(cluster, tmp_path):
    cluster.start_worker()
    run = submit(troubles.stands_by_twice, {"folder": str(tmp_path)})
    row = eventually(lambda: len(under_way.of(row := Run.objects.get(id=run.id))) == 2 and row, 60)
    keys = {f"each#0[{place}]/stand_by#0" for place in (0, 1)}

    shown, served = cluster.json("show", run.id), Caller("program", "viewer").get(f"/runs/{run.id}").json()
    assert {one["step"] for one in shown["under_way"]} == {one["step"] for one in served["under_way"]} == keys
    assert 0.5 <= shown["under_way"][0]["seconds"] <= served["under_way"][0]["seconds"]
    assert {one["key"] for one in shown["steps"] if one["status"] == "in_progress"} == keys
    assert "Under way" in cluster.command("show", run.id).stdout
    page = text(signed_in("viewer").get(f"/runs/{run.id}/"))
    assert "Under way: stand_by" in page and "stand_by (1) for" in page and page.count("In progress") == 2
    (first,) = Step.objects.all()
    assert reports.checkpoint_report(first)["next_action"].removeprefix("Call ")[:-1] in keys
    assert Run.objects.get(id=run.id).writes == row.writes == 1

    (tmp_path / "go").touch()
    cluster.wait(run)
    assert under_way.of(row) == []
    eventually(lambda: Worker.objects.get().under_way == {})


def test_a_report_is_written_only_when_it_changes_and_ends_with_its_lease(transactional_db, django_assert_num_queries):
    calls = []
    presence = Presence(1, [], list, lambda: calls)
    submit(troubles.stands_by, {"folder": "x"})
    run = lifecycle.claim("me", [("stands_by", 1)])
    with django_assert_num_queries(0):
        presence._report_calls()
    calls.append(Entry(run.id, run.epoch, Activity("task#0[2]/pay#0"), time.monotonic() - 90))
    presence._report_calls()
    with django_assert_num_queries(0):
        presence._report_calls()

    (call,) = under_way.of(run)
    assert call.name == "pay" and timedelta(seconds=89) < clock.now() - call.since < timedelta(seconds=150)
    run.epoch += 1
    assert under_way.of(run) == []
