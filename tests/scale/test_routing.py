import threading

import pytest
from django.db import connection, transaction

from tests.agents import troubles
from tests.support.in_process import make_user, wait_until_blocked
from tests.support.launch import eventually
from waypost import submit
from waypost.runs import conf
from waypost.runs.control.explain import explanation
from waypost.runs.database import clock
from waypost.runs.models import Route, Run, Tenant
from waypost.runs.state import lifecycle

SERVED = [("listens", 1)]


def test_an_agent_runs_only_in_its_pool_and_only_so_many_at_once(cluster, tmp_path):
    Route.objects.create(agent="stands_by", pool="finance", max_running=2)
    cluster.load("tests.agents.troubles").start_worker()
    runs = [submit(troubles.stands_by, {"folder": str(tmp_path)}) for _ in range(5)]
    Run.objects.update(changed_at=clock.now() - conf.lease())  # The grace for a deploy.
    assert "in the pool finance" in explanation(cluster.wait(runs[0], "blocked", "version_missing"))

    finance = cluster.start_worker("--pool=finance")
    eventually(lambda: Run.objects.filter(status="running").count() == 2)
    cluster.wait(submit(troubles.dawdles, {"folder": str(tmp_path), "how": "sleep", "seconds": 1}))
    assert (tmp_path / "neighbour").read_text() == "xx"
    assert all(f":{finance.pid}/" in run.owner for run in Run.objects.filter(status="running"))
    (tmp_path / "go").touch()
    for run in runs:
        cluster.wait(run)


@pytest.mark.parametrize("tenant", [None, "acme"])
def test_two_claims_that_both_see_the_last_place_do_not_both_get_it(transactional_db, tenant):
    if tenant:
        Tenant.objects.create(name=tenant, max_running=1)
    else:
        Route.objects.create(agent="listens", max_running=1)
    submit(troubles.listens, tenant=tenant), submit(troubles.listens, tenant=tenant)
    second = []
    rival = threading.Thread(target=lambda: (second.append(lifecycle.claim("second", SERVED)), connection.close()))
    with transaction.atomic():
        assert lifecycle.claim("first", SERVED)
        rival.start()
        wait_until_blocked()
    rival.join()
    assert second == [None]


def test_a_run_that_was_woken_goes_before_a_backlog_that_has_not_started(sandbox):
    woken = sandbox.run(troubles.listens)
    for _ in range(3):
        submit(troubles.listens)
    lifecycle.refresh(Run.objects.get(id=woken.id), woken=True)
    assert str(lifecycle.claim("worker", SERVED).id) == woken.id


def test_an_admin_is_warned_of_a_route_that_no_worker_follows(db, client):
    client.force_login(make_user("admin", "admin"))
    page = client.post("/admin/runs/route/add/", {"agent": "listens", "pool": "finance", "max_running": 3}, follow=True)
    assert Route.objects.get().max_running == 3 and "No live worker is in the pool finance" in page.text
