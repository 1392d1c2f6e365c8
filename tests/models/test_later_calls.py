"""A pass's later calls read nothing before they reserve and book. Whatever has changed meanwhile must still count."""

import threading
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import OperationalError, connection, transaction

from tests.support.in_process import wait_until_blocked
from tests.support.model_server import Answer
from tests.workers.test_races import in_thread, one_pass
from waypost import agent, each, generate, pruning, submit, unchecked
from waypost.runs import budgets
from waypost.runs.budgets import caps, charging
from waypost.runs.database import clock
from waypost.runs.engine import faults
from waypost.runs.models import BudgetPolicy, Charge, Checkpoint, Event, Meter, Run, Tenant, Wait
from waypost.testing import Sandbox
from waypost.tools.models import LanguageModel, Provider, Transcript


@pytest.fixture
def model(model_server):
    """A call reserves $0.30, and costs $0.20."""
    model_server.add_model(output_price=1000, service=Provider.objects.create(name="own"))
    model_server.respond = Answer("Yes.", usage=(5, 200))
    return model_server


@pytest.fixture
def at(monkeypatch):
    """Has something happen at a point of the second call, once."""

    def arrange(point, change, call="generate#1"):
        def hook(reached, run, key):
            if (reached, key) == (point, call) and hook in faults.hooks:
                faults.hooks.remove(hook)
                change()

        monkeypatch.setattr(faults, "hooks", [hook])

    return arrange


def asker(count=2, **limits):
    BudgetPolicy.objects.create(name="capped", **{"max_cost_per_run": None} | limits)

    @agent(policy="capped")
    def work(calls: int = count):
        for _ in range(calls):
            generate("Are you there?", max_tokens=300)

    return work


def capped(**limits):
    return BudgetPolicy.objects.filter(name="capped").update(**limits)


def budgets_left():
    return [one["budget_left"] for one in Checkpoint.objects.order_by("step_id").values_list("context", flat=True)]


def warnings():
    return [(one.key, one.data["detail"]) for one in Event.objects.filter(kind="budget.warning")]


@pytest.mark.parametrize(
    "limits",
    [{"max_cost_per_run": "0.49"}, {"max_cost_per_day": "0.49"}, {"max_tokens_per_run": 600}],
    ids=str,
)
def test_a_cap_stops_a_later_call(sandbox, midday, model, limits):
    assert (sandbox.run(asker(**limits)).reason, len(model.requests)) == ("budget_exceeded", 1)


def test_a_later_call_may_use_the_last_cent(sandbox, model):
    assert sandbox.run(asker(max_cost_per_run="0.50")).status == "succeeded"


def test_a_later_call_is_held_to_the_cap_on_one_step(sandbox, model):
    BudgetPolicy.objects.create(name="capped", max_tokens_per_step=1000)

    @agent(policy="capped")
    def work():
        generate("Short.", max_tokens=300)
        generate("Long.", max_tokens=3000)

    assert (sandbox.run(work).reason, len(model.requests)) == ("budget_exceeded", 1)


def give_the_tenant_a_cap():
    Tenant.objects.update(policy=BudgetPolicy.objects.create(name="small", max_cost_per_day="0.40"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda: capped(max_cost_per_run="0.40"), "budget_exceeded"),
        (give_the_tenant_a_cap, "budget_exceeded"),
        (lambda: Meter.objects.exclude(run=None).update(cost="9.9"), "budget_exceeded"),
        (lambda: Meter.objects.exclude(run=None).update(cost_reserved="9.6"), "settling"),
        (lambda: LanguageModel.objects.update(output_price=100_000), "budget_exceeded"),
        (lambda: LanguageModel.objects.all().delete(), "error"),
        (lambda: Provider.objects.update(max_per_minute=1), "provider"),
        (lambda: Provider.objects.update(state="down", retry_at=clock.now() + timedelta(hours=1)), "provider"),
    ],
    ids=["policy", "tenant", "spent", "reserved", "price", "model", "limit", "outage"],
)
def test_a_change_between_two_calls_stops_the_second(sandbox, midday, model, at, change, reason):
    Tenant.objects.create(name="acme")
    at("before_call", change)
    run = submit(asker(max_cost_per_run=10), tenant="acme")
    sandbox.settle()
    assert (Run.objects.get(id=run.id).reason, len(model.requests), Charge.objects.count()) == (reason, 1, 1)


def test_a_row_that_an_admin_adds_replaces_the_model_of_the_environment(
    sandbox, model_server, at, settings, monkeypatch
):
    settings.WAYPOST_MODEL = "openai:gpt-4o-mini"
    monkeypatch.setenv("OPENAI_BASE_URL", model_server.base_url())
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    Provider.objects.create(name=LanguageModel(provider="openai", model_id="gpt-4o-mini").service_name)
    model_server.respond = "Yes."
    at("before_call", lambda: model_server.add_model(model_id="newer"))
    assert sandbox.run(asker()).status == "succeeded"
    assert [request.body["model"] for request in model_server.requests] == ["gpt-4o-mini", "newer"]
    assert Event.objects.filter(kind="version.changed").count() == 1


def test_each_checkpoint_has_the_room_that_is_left_and_one_call_warns(sandbox, model):
    sandbox.run(asker(6, max_cost_per_run="1.45", max_cost_per_day=100, max_tokens_per_run=10_000))
    left = ["1.25", "1.05", "0.85", "0.65", "0.45", "0.25"]
    assert budgets_left() == [{"cost": one, "tokens": 10_000 - 205 * n} for n, one in enumerate(left, 1)]
    assert warnings() == [("generate#5", "Cost per run has reached $1.20 of $1.45 (policy capped).")]


def test_no_cap_leaves_no_figure(sandbox, model):
    sandbox.run(asker())
    assert budgets_left() == [{"cost": None, "tokens": None}] * 2


def test_a_cap_that_is_raised_during_a_call_counts_for_its_booking(sandbox, model, at):
    at("in_call", lambda: budgets.raise_cap(Run.objects.get(), "cost_per_run", 5))
    sandbox.run(asker(max_cost_per_run=2))
    assert [one["cost"] for one in budgets_left()] == ["1.80", "4.60"]


@pytest.mark.parametrize(("point", "by_day", "left"), [("before_call", [1, 1], "0.80"), ("in_call", [2, 0], "1.00")])
def test_a_call_counts_for_the_day_on_which_it_starts(sandbox, midday, model, at, point, by_day, left):
    at(point, lambda: setattr(clock, "offset", clock.offset + timedelta(days=1)))
    assert sandbox.run(asker(max_cost_per_day=1)).status == "succeeded"
    days = Meter.objects.filter(key__startswith="day ").order_by("key")
    assert [(one.cost / Decimal("0.2"), one.cost_reserved) for one in days] == [(calls, 0) for calls in by_day]
    assert budgets_left()[1]["cost"] == left


def test_a_later_call_that_costs_more_than_its_worst_case_says_so(sandbox, model):
    model.script += ["Yes.", Answer("Yes.", usage=(5, 400))]
    sandbox.run(asker())
    assert [one.key for one in Event.objects.filter(kind="budget.overrun")] == ["generate#1"]


def test_an_answer_clears_the_failures_that_came_during_its_call(sandbox, model, at):
    at("in_call", lambda: Provider.objects.update(failures=2))
    sandbox.run(asker())
    assert Provider.objects.get().failures == 0


@pytest.fixture
def committing(transactional_db):
    with Sandbox() as sandbox:
        yield sandbox


@pytest.mark.parametrize("lost", ["INSERT INTO waypost_charge", "UPDATE waypost_charge"])
def test_a_commit_whose_answer_is_lost_is_made_once(committing, model, lost):
    seen = []

    def lose_the_answer(run, statement, *more):
        result = run(statement, *more)
        if lost in statement and not connection.in_atomic_block and not seen:
            seen.append(statement)
            raise OperationalError("server closed the connection unexpectedly")
        return result

    with connection.execute_wrapper(lose_the_answer):
        assert committing.run(asker(3)).status == "succeeded"
    assert (len(seen), len(model.requests), Transcript.objects.exclude(reply=None).count()) == (1, 3, 3)
    assert set(Meter.objects.values_list("cost", "cost_reserved")) == {(Decimal("0.6"), 0)}


class Held:
    """Keeps the second call at a point until it is let go."""

    def __init__(self, at, point, *call):
        self.reached, self.go = threading.Event(), threading.Event()
        at(point, lambda: (self.reached.set(), self.go.wait(60)), *call)


def test_a_reservation_that_waited_for_the_meter_sees_what_was_taken_meanwhile(committing, midday, model, at):
    held = Held(at, "before_call")
    submit(asker(max_cost_per_day=1))
    with in_thread(one_pass):
        assert held.reached.wait(30)
        with transaction.atomic():
            Meter.objects.filter(key__startswith="day ").update(cost="0.8")
            held.go.set()
            wait_until_blocked()
    assert (Run.objects.get().reason, len(model.requests)) == ("budget_exceeded", 1)


def test_a_booking_that_waited_for_the_meter_wakes_the_call_that_began_to_wait_meanwhile(committing, midday, model, at):
    held, work = Held(at, "after_call"), asker(max_cost_per_day="0.75")
    is_waiting, may_commit = threading.Event(), threading.Event()

    def hold_the_commit(run, statement, *more):
        result = run(statement, *more)
        if "INSERT INTO waypost_wait" in statement:
            is_waiting.set()
            assert may_commit.wait(60)
        return result

    def rival():
        with connection.execute_wrapper(hold_the_commit):
            one_pass()

    submit(work)
    with in_thread(one_pass):
        assert held.reached.wait(30)
        submit(work, {"calls": 1})
        with in_thread(rival):
            assert is_waiting.wait(30)
            held.go.set()
            wait_until_blocked()
            may_commit.set()
    assert Wait.objects.get(reason="settling").due_at <= clock.now()
    committing.settle()
    assert Run.objects.filter(status="succeeded").count() == 2


def test_a_worker_that_has_lost_its_run_reserves_nothing(committing, model, at):
    def take_over():
        with unchecked():
            Run.objects.update(epoch=1)

    at("before_call", take_over)
    run = submit(asker())
    one_pass()
    assert (len(model.requests), Meter.objects.get(key=caps.run_meter(run.id)).cost_reserved) == (1, 0)


def test_a_reservation_that_midnight_interrupts_is_dated_on_the_day_that_it_counts_for(sandbox, midday, model):
    def pass_midnight(run, statement, *more):
        if "INSERT INTO waypost_meter" in statement and not Charge.objects.exists():
            clock.offset += timedelta(days=1)
        return run(statement, *more)

    with connection.execute_wrapper(pass_midnight):
        sandbox.run(asker(1))
    charge = Charge.objects.get()
    assert f"day {charge.at:%Y-%m-%d} work" in charge.meters


def test_a_call_from_before_midnight_is_booked_with_what_another_branch_has_spent_since(committing, midday, model, at):
    held = Held(at, "in_call", "each#0[0]/generate#0")
    BudgetPolicy.objects.create(name="capped", max_cost_per_day=1)

    def ask(is_late):
        if not is_late:
            return generate("Are you there?", max_tokens=300)
        assert held.reached.wait(30)
        clock.offset += timedelta(days=1)
        for _ in range(2):
            generate("Are you there?", max_tokens=300)
        held.go.set()

    @agent(policy="capped")
    def work():
        generate("Are you there?", max_tokens=300)
        each([False, True], ask, concurrency=2)

    assert committing.run(work).status == "succeeded"
    assert Checkpoint.objects.filter(step__kind="model").latest("position").context["budget_left"]["cost"] == "0.60"


def test_a_lost_call_is_booked_while_its_run_is_pruned(committing, model, at):
    def take_over():
        with unchecked():
            Run.objects.update(epoch=1)

    at("in_call", take_over)
    submit(asker(max_cost_per_run=10))
    one_pass()
    Run.objects.update(status="cancelled", owner="", lease_until=None, ended_at=clock.now())
    has_charges, may_go_on = threading.Event(), threading.Event()

    def hold_the_charges(run, statement, *more):
        result = run(statement, *more)
        if statement.startswith('UPDATE "waypost_charge"'):
            has_charges.set()
            assert may_go_on.wait(60)
        return result

    def prune():
        with connection.execute_wrapper(hold_the_charges):
            list(pruning.prune_runs(clock.now()))

    with in_thread(prune):
        assert has_charges.wait(30)
        with in_thread(charging.book_lost):
            wait_until_blocked()
            may_go_on.set()
    assert (Run.objects.count(), set(Meter.objects.values_list("cost", "cost_reserved"))) == (0, {(Decimal("0.5"), 0)})
