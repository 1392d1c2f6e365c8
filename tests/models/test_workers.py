"""What takes real workers: races, crashes and timeouts."""

import threading
from collections import Counter
from decimal import Decimal

import pytest
from django.db import transaction

from tests.agents.spending import crowd, one_question, swarm
from tests.support.launch import eventually
from tests.support.model_server import Answer, Failure
from waypost import submit
from waypost.runs.budgets import caps
from waypost.runs.database import sql
from waypost.runs.models import BudgetPolicy, Charge, Event, Meter, Run, Step, Wait
from waypost.runs.state import blobs
from waypost.tools.models import Provider


@pytest.fixture
def gate():
    """Holds the model's answers back until it is set."""
    event = threading.Event()
    yield event
    event.set()


def held_by(gate, answer):
    return lambda request: gate.wait(120) and answer


def queued_for_locks():
    sql.rows("SELECT pg_stat_clear_snapshot()")
    here = "datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%waypost_meter%'"
    return sql.rows(f"SELECT count(*) FROM pg_stat_activity WHERE {here}")[0][0]


def test_siblings_that_reserve_at_the_same_moment_never_pass_the_cap(cluster, model_server, gate):
    BudgetPolicy.objects.create(name="capped", max_cost_per_run=1)
    # Calls of one provider queue at its row, and would reach the meter one at a time.
    for name in (f"root.{number}{below}" for number in range(10) for below in ("", ".0")):
        model_server.add_model(name, output_price=1000, service=Provider.objects.create(name=name))
    model_server.respond = held_by(gate, Answer("Done.", usage=(5, 200)))
    root = submit(swarm)
    key = caps.run_meter(root.id)
    # The database itself refuses any moment at which the cap is passed.
    sql.rows("ALTER TABLE waypost_meter ADD CONSTRAINT under_cap CHECK (key <> %s OR cost + cost_reserved <= 1)", [key])
    try:
        with transaction.atomic():
            caps.lock_meters([key])
            cluster.load("tests.agents.spending").start_worker("--concurrency", "10")
            eventually(lambda: queued_for_locks() == 10)
        eventually(lambda: Wait.objects.filter(reason="settling", closed_at=None).count() == 17)
        eventually(lambda: len(model_server.requests) == 3)
        assert Meter.objects.get(key=key).cost_reserved == Decimal("0.9")
        gate.set()
        eventually(lambda: Wait.objects.filter(reason="budget_exceeded", closed_at=None).count() == 16)
    finally:
        sql.rows("ALTER TABLE waypost_meter DROP CONSTRAINT under_cap")

    stop = Wait.objects.filter(reason="budget_exceeded").first().detail
    assert "capped at $1.00 (policy capped), with $0.80 used, and model generate#0 needs up to $0.30." in stop
    assert cluster.command("budget", root.id, "--raise", "cost_per_run=5").returncode == 0
    assert blobs.readable(cluster.wait(root).result) == 20
    assert set(Counter(request.last for request in model_server.requests).values()) == {1}
    assert Meter.objects.values_list("cost", "cost_reserved").get(key=key) == (4, 0)


def test_a_call_lost_in_a_crash_stays_charged_and_a_slow_one_ends_without_costing_the_process(
    cluster, model_server, gate
):
    model_server.add_model(output_price=1000)
    model_server.respond = Answer("Hi.", usage=(5, 10))
    trap = cluster.load("tests.agents.spending").trap("after_call", "generate")
    first = cluster.start_worker()
    run = submit(one_question)
    trap.wait()
    first.kill()
    cluster.start_worker()
    cluster.wait(run)

    shown = cluster.json("show", run.id)
    charges = [(one["status"], one["outcome"], one["cost"]) for one in shown["charges"]]
    assert charges == [("estimated", "lost", "0.30"), ("settled", "answered", "0.01")]
    assert [shown["spend"][name] for name in ("cost", "estimated", "reserved")] == ["0.31", "0.30", "0.00"]

    model_server.script.append(held_by(gate, "Too late."))
    slow = cluster.wait(submit(one_question, {"timeout": 8}))
    assert "no answer within its timeout of 8 seconds" in slow.steps.get().last_error
    assert slow.charges.order_by("id")[0].status == "estimated"
    assert not Event.objects.filter(run=slow, kind__in=("run.interrupted", "run.crashed")).exists()


def test_workers_share_a_limit_on_calls_at_once_and_come_back_from_an_outage_gradually(cluster, model_server, gate):
    service = Provider.objects.create(name="shared", max_concurrent=3)
    model_server.add_model(service=service)
    model_server.respond = held_by(gate, Failure(503))
    cluster.load("tests.agents.spending")
    runs = [submit(one_question) for _ in range(12)]
    for _ in range(2):
        cluster.start_worker("--concurrency", "6")
    eventually(lambda: Run.objects.filter(reason="provider").count() == 9 and model_server.under_way == 3)

    later = threading.Event()
    model_server.respond = lambda request: "Back." if request.number == 4 else held_by(later, "Back.")(request)
    service.max_concurrent = None
    gate.set()
    try:
        eventually(lambda: Run.objects.filter(status="succeeded").exists())
        service.save(update_fields=["max_concurrent"])
        eventually(lambda: Run.objects.filter(reason="provider").count() == 9 and model_server.under_way == 2)
        assert (Provider.objects.get().ramp, len(model_server.requests)) == (2, 6)
    finally:
        later.set()
    for run in runs:
        cluster.wait(run)
    assert Charge.objects.filter(outcome="answered").count() == 12


def test_branches_and_children_on_several_threads_stop_at_exactly_the_cap_on_steps(cluster):
    BudgetPolicy.objects.create(name="capped", max_steps=100)
    cluster.load("tests.agents.spending").start_worker("--concurrency", "4")
    submit(crowd)
    eventually(lambda: Wait.objects.filter(reason="budget_exceeded").exists())
    eventually(lambda: not Run.objects.filter(status__in=("running", "queued")).exists())
    assert Step.objects.filter(status="verified").count() == 100
