"""With other connections and real workers."""

from datetime import timedelta

import pytest
from django.db import transaction

import waypost
from tests.agents import payments
from tests.support.in_process import wait_until_blocked
from tests.workers.test_races import in_thread, sandbox  # noqa: F401
from waypost import pruning
from waypost.runs.database import clock
from waypost.runs.models import Run


@pytest.mark.slow
def test_of_two_forks_at_once_only_the_later_acts(sandbox, shop):  # noqa: F811
    shop.needs_approval = 3
    original = sandbox.run(shop.payroll)
    shop.needs_approval = 100
    rival = in_thread(lambda: waypost.fork(original.id))
    with transaction.atomic():
        waypost.fork(original.id)
        rival.__enter__()
        wait_until_blocked()
    rival.__exit__(None, None, None)
    sandbox.settle()
    assert [run.status for run in Run.objects.order_by("created_at")] == ["cancelled", "cancelled", "succeeded"]
    assert shop.paid == ["a=1", "b=2", "c=3"]


def test_pruning_leaves_a_run_that_is_being_forked(sandbox, shop):  # noqa: F811
    original = sandbox.run(shop.payroll)
    with transaction.atomic():
        waypost.fork(original.id, "pay#0")
        with in_thread(lambda: list(pruning.prune_runs(clock.now() + timedelta(days=1)))) as removed:
            assert removed.result(60) == []
    sandbox.settle()
    assert shop.paid == ["a=1", "b=2", "c=3"]


@pytest.mark.usefixtures("transactional_db")
def test_a_fork_waits_for_a_payment_whose_worker_is_killed_and_then_reuses_it(cluster, receiver):
    cluster.load("tests.agents.payments")
    trap = cluster.trap("after_call", "each#0[rent]/pay_patiently#0")
    worker = cluster.start_worker()
    original = waypost.submit(payments.payments, {"url": receiver.url, "how": "patient"})
    trap.wait()
    fork = cluster.json("fork", original.id)
    assert (fork["status"], fork["reason"]) == ("waiting", "settling")
    worker.kill()
    cluster.start_worker()
    cluster.wait(fork["id"])
    assert (Run.objects.get(id=original.id).status, receiver.booked) == ("cancelled", {"rent": 1})
