import re
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connection

from tests.support.model_server import HANG_UP, Answer
from waypost import (
    Done,
    DoNotRetry,
    Refused,
    Retry,
    StepFailed,
    TimedOut,
    agent,
    block,
    each,
    generate,
    loop,
    pruning,
    reports,
    sleep,
    spawn,
    step,
    tool,
    wait_for,
)
from waypost.runs import budgets, context
from waypost.runs.budgets import charging
from waypost.runs.database import clock
from waypost.runs.models import BudgetPolicy, Charge, Event, Meter, RetryPolicy, Run, Step
from waypost.runs.worker import recovery


def policy(name="capped", **caps):
    return BudgetPolicy.objects.create(name=name, **caps)


def row(run):
    return Run.objects.get(id=run.id)


@pytest.fixture
def bought():
    return []


@pytest.fixture
def shopper(bought):
    @tool(cost="0.40")
    def buy(what: str) -> str:
        bought.append(what)
        return what

    @agent
    def shopper(count: int = 3, label: str = "") -> int:
        return len([buy(f"{label}{number}") for number in range(count)])

    return shopper


def test_the_stop_names_limit_amount_and_step_and_a_raise_repeats_nothing(sandbox, shopper, bought):
    policy(max_cost_per_run=1)
    run = sandbox.run(shopper, policy="capped")

    assert (run.status, run.reason, bought) == ("blocked", "budget_exceeded", ["0", "1"])
    assert "capped at $1.00 (policy capped), with $0.80 used, and tool buy#2 needs up to $0.40." in run.explanation
    run.resume()
    assert (run.reason, bought) == ("budget_exceeded", ["0", "1"])

    budgets.raise_cap(row(run), "cost_per_run", "1.20", actor="admin", note="Month end")
    sandbox.settle()
    assert (run.result, bought, run.report["spend"]["cost"]) == (3, ["0", "1", "2"], "1.20")
    assert Event.objects.get(kind="budget.raised").actor == "admin"
    assert sandbox.run(shopper, policy="capped").reason == "budget_exceeded"


def test_a_policy_that_is_edited_frees_its_runs_and_they_record_the_revision(sandbox, shopper):
    capped = policy(max_cost_per_run=1)
    run = sandbox.run(shopper, policy="capped")
    capped.max_cost_per_run = None
    capped.save()
    sandbox.settle()

    assert run.result == 3
    assert list(Charge.objects.order_by("id").values_list("policy_revision", flat=True)) == [1, 1, 2]


@pytest.mark.parametrize(
    ("name", "limit", "complaint"),
    [
        ("cost_per_run", "1", "would not raise it"),
        ("cost_per_run", "NaN", "an amount of US dollars"),
        ("cost_per_run", "1e30", "an amount of US dollars"),
        ("steps", "1.5", "a whole number of steps"),
        ("steps", "5", "no cap on steps"),
        ("money", "5", "no cap named"),
    ],
)
def test_a_raise_that_makes_no_sense_is_refused(sandbox, shopper, name, limit, complaint):
    policy(max_cost_per_run=1)
    run = sandbox.run(shopper, policy="capped")
    with pytest.raises(Refused, match=complaint):
        budgets.raise_cap(row(run), name, limit)


def test_a_failing_policy_fails_the_run_whose_cap_it_is_whatever_the_agents_catch(sandbox, shopper, bought):
    policy(max_cost_per_run=1, when_exceeded="fail")

    @agent(policy="capped")
    def careless():
        try:
            return spawn(shopper).result()
        except Exception:
            return "fine"

    run = sandbox.run(careless)

    assert set(Run.objects.values_list("status", "reason")) == {("failed", "budget_exceeded")}
    assert "tool buy#2 needs up to $0.40" in run.explanation and len(bought) == 2


def test_a_childs_own_policy_applies_inside_its_parents(sandbox, shopper, bought):
    policy("outer", max_cost_per_run=1)
    policy("inner", max_cost_per_run=Decimal("0.5"))

    @agent(policy="outer")
    def parent():
        return spawn(shopper, policy="inner").result()

    run = sandbox.run(parent)
    child = Run.objects.get(parent=run.id)
    assert len(bought) == 1

    budgets.raise_cap(child, "cost_per_run", 100)
    sandbox.settle()
    assert len(bought) == 2 and "Cost per run of parent" in child.waits.get(closed_at=None).detail

    budgets.raise_cap(child, "cost_per_run", 2)
    sandbox.settle()
    assert run.result == 3
    assert [cap.limit for cap in budgets.usage(child) if cap.name == "cost_per_run"] == [2, 100]


@pytest.mark.parametrize(("cap", "days"), [("cost_per_day", 1), ("cost_per_month", 31)])
def test_an_agents_runs_share_its_day_and_month_and_go_on_in_the_next(sandbox, shopper, bought, cap, days):
    policy(**{f"max_{cap}": 1})
    now = clock.now()
    clock.offset += (now.replace(day=1, hour=12) + timedelta(days=32)).replace(day=10) - now
    first, second = (sandbox.run(shopper, {"count": 2}, policy="capped") for _ in range(2))

    assert (first.status, second.reason, len(bought)) == ("succeeded", "budget_exceeded", 2)
    sandbox.advance(timedelta(hours=11))
    assert len(bought) == 2
    sandbox.advance(timedelta(days=days))
    assert second.result == 2


def test_raising_a_day_frees_every_run_of_the_agent(sandbox, midday, shopper):
    policy(max_cost_per_day=0)
    runs = [sandbox.run(shopper, {"count": 1}, policy="capped") for _ in range(3)]
    budgets.raise_cap(row(runs[0]), "cost_per_day", 5)
    sandbox.settle()
    assert [run.status for run in runs] == ["succeeded"] * 3


@pytest.mark.parametrize(("cap", "answered"), [("tokens_per_step", 2), ("tokens_per_run", 1)])
def test_token_caps_count_the_worst_case_and_a_steps_repairs(sandbox, model_server, cap, answered):
    policy(**{f"max_{cap}": 4000})
    model_server.add_model()
    model_server.script += [Answer("One.", usage=(100, 1900)), Answer("", usage=(100, 1900)), "Two."]

    @agent(policy="capped")
    def talks():
        return [generate("Talk.", max_tokens=2000) for _ in range(2)]

    run = sandbox.run(talks)
    assert (run.reason, len(model_server.requests)) == ("budget_exceeded", answered)
    assert "4,000 tokens (policy capped), with 2,000 tokens used, and model generate#1" in run.explanation

    budgets.raise_cap(row(run), cap, 10_000)
    sandbox.settle()
    assert (run.result, len(model_server.requests)) == (["One.", "Two."], 3)


@pytest.mark.slow
def test_the_cap_on_steps_holds_across_a_tree(sandbox):
    policy(max_steps=50)

    @step
    def work(number: int) -> int:
        return number

    @agent
    def child() -> int:
        return len(each(range(20), work))

    @agent(policy="capped")
    def parent() -> int:
        return sum(one.result() for one in [spawn(child) for _ in range(4)])

    run = sandbox.run(parent)
    assert Step.objects.filter(status="verified").count() == 50
    assert "capped at 50 steps" in Run.objects.filter(status="blocked").last().waits.last().detail

    budgets.raise_cap(row(run), "steps", 88)
    sandbox.settle()
    assert run.result == 80


@pytest.mark.parametrize(
    ("reason", "call"),
    [("timer", lambda: sleep(60)), ("signal", lambda: wait_for("go", timeout=60)), ("error", lambda: block("Look."))],
)
def test_a_wait_that_the_cap_on_steps_held_up_is_kept_as_written(sandbox, reason, call):
    policy(max_steps=1)

    @agent(policy="capped")
    def work():
        sleep(0)
        with suppress(TimedOut):
            call()

    run = sandbox.run(work)
    budgets.raise_cap(row(run), "steps", 5)
    sandbox.settle()
    assert run.reason == reason
    run.resume() if reason == "error" else sandbox.advance(61)
    assert run.status == "succeeded"


@pytest.mark.parametrize("max_steps", [1, 3])
def test_a_loop_goes_on_after_the_cap_on_steps_fell_at_the_end_of_a_turn(sandbox, max_steps):
    policy(max_steps=max_steps)

    @tool
    def add(total: int) -> int:
        return total + 1

    @agent(policy="capped")
    def work():
        return loop(lambda total: Done(total) if total == 3 else add(total), 0)

    run = sandbox.run(work)
    assert "turn loop#0@" in run.explanation
    budgets.raise_cap(row(run), "steps", 100)
    sandbox.settle()
    assert run.result == 3


@pytest.mark.parametrize("held_by", ["the call that falls back", "a branch that raised"])
def test_a_step_never_waits_for_room_that_a_call_which_cannot_finish_holds(sandbox, held_by):
    policy(max_steps=1)
    RetryPolicy.objects.update(max_attempts=1)

    @step
    def spare(): ...

    @step(fallback=spare)
    def think():
        raise Retry("down")

    @tool(once=lambda: 1 / 0)
    def broken(): ...

    @agent(policy="capped")
    def work():
        each([broken, spare], lambda call: call()) if "branch" in held_by else think()

    assert sandbox.run(work).reason == ("error" if "branch" in held_by else "budget_exceeded")
    assert Run.objects.get().steps_done == ("branch" in held_by)


def test_a_cost_that_hangs_blocks_its_call(sandbox):
    keys = []

    def hang():
        keys.append(context.place().key)
        raise KeyboardInterrupt

    @tool(cost=hang)
    def buy(): ...

    @agent
    def work():
        buy()

    with pytest.raises(KeyboardInterrupt):
        sandbox.run(work)
    run = Run.objects.get()
    recovery.revoke(run.id, run.epoch, recovery.Loss.TIMED_OUT, keys=keys)
    with suppress(KeyboardInterrupt):
        sandbox.settle()
    assert (row(run).reason, len(keys)) == ("error", 1)


@pytest.mark.parametrize(("max_steps", "extra"), [(None, 0), (100_000, 4)])
def test_plain_steps_and_tools_cost_no_query_for_budgets(sandbox, max_steps, extra):
    policy(max_steps=max_steps)

    @step
    def think(number: int): ...

    @tool
    def act(number: int): ...

    @agent(policy="capped")
    def plain():
        queries = []
        with connection.execute_wrapper(lambda execute, sql, *rest: queries.append(sql) or execute(sql, *rest)):
            for number in range(50):
                think(number)
                act(number)
        counts.append(sum(bool(re.search("waypost_(meter|charge|budgetpolicy|provider)", one)) for one in queries))

    counts = []
    run = sandbox.run(plain)
    assert run.status == "succeeded" and counts[0] == extra, run.explanation


def test_a_context_size_that_is_set_too_low_does_not_shrink_the_reservation(sandbox, model_server):
    policy(max_cost_per_run=1)
    model_server.add_model(input_price=1000, context_size=500)

    @agent(policy="capped")
    def wordy():
        generate("word " * 2000, max_tokens=10)

    assert (sandbox.run(wordy).reason, model_server.requests) == ("budget_exceeded", [])


def test_a_longer_duration_moves_the_deadline(sandbox):
    policy(max_duration=timedelta(hours=1))

    @agent(policy="capped")
    def sleeper():
        sleep(7200)

    extended, other = sandbox.run(sleeper), sandbox.run(sleeper)
    budgets.raise_cap(row(extended), "duration", 8000)
    sandbox.advance(7300)
    assert (extended.status, other.reason) == ("succeeded", "deadline")


def test_each_attempt_has_its_own_reservation_and_only_a_sure_failure_is_free(sandbox):
    errors = [Retry(), ValueError("Unclear."), None, DoNotRetry()]

    @tool(read_only=True, cost=lambda pages: Decimal("0.01") * pages)
    def scan(name: str, pages: int):
        if error := errors.pop(0):
            raise error

    @step
    def afterwards(): ...

    @agent
    def scans():
        scan("a", 3)
        with pytest.raises(StepFailed):
            scan("b", 5)
        afterwards()

    run = sandbox.run(scans)
    sandbox.advance(60)

    charges = [(one["status"], one["cost"]) for one in run.report["charges"]]
    assert charges == [("settled", "0.00"), ("estimated", "0.03"), ("settled", "0.03"), ("settled", "0.00")]
    assert [run.report["spend"][name] for name in ("cost", "estimated", "reserved")] == ["0.06", "0.03", "0.00"]
    assert reports.checkpoint_report(Step.objects.get(key="scan#0"))["budget_left"]["cost"] == "9.94"
    assert reports.checkpoint_report(Step.objects.get(key="afterwards#0"))["budget_left"]["cost"] == "9.94"


def test_a_charge_is_settled_once(sandbox, shopper):
    run = sandbox.run(shopper, {"count": 1})
    charging.Booking(Charge.objects.get(), "answered", Decimal("0.40")).write()
    charging.Booking.estimate(Charge.objects.get(), "lost").write()
    assert Meter.objects.values_list("cost", "cost_reserved").get(run=run.id) == (Decimal("0.40"), 0)


@pytest.mark.parametrize("answer", [HANG_UP, Answer("Hi.", usage=False)], ids=["hang-up", "no usage"])
def test_a_call_whose_use_is_unknown_is_charged_at_its_worst_case(sandbox, model_server, answer):
    model_server.add_model(output_price=1000)
    model_server.script += [answer, "Hi."]

    @agent
    def asks():
        return generate("Hello.", max_tokens=300)

    sandbox.run(asks)
    assert Charge.objects.order_by("id").values_list("status", "cost")[0] == ("estimated", Decimal("0.3"))


def test_observing_pays_for_models_but_not_for_simulated_tools(sandbox, model_server, shopper, bought):
    model_server.add_model(output_price=1000)
    model_server.respond = Answer("Hi.", usage=(5, 10))

    @agent
    def asks_and_buys():
        return generate("Hello.", max_tokens=300), spawn(shopper).result()

    run = sandbox.run(asks_and_buys, observe=True)
    assert (run.result, bought, run.report["spend"]["cost"]) == (("Hi.", 3), [], "0.01")


@pytest.mark.parametrize("cost", [-1, "free", float("nan"), True])
def test_a_cost_that_is_no_amount_is_refused_or_blocks(sandbox, cost):
    with pytest.raises(ValueError, match="amount of US dollars"):
        tool(cost=cost, name="fixed")(lambda: None)

    @tool(cost=lambda: cost)
    def computed(): ...

    @agent
    def calls_it():
        computed()

    run = sandbox.run(calls_it)
    assert (run.reason, run.effects) == ("error", []) and "amount of US dollars" in run.explanation


def test_spend_outlives_a_pruned_run_and_what_the_model_said_does_not(sandbox, model_server):
    model_server.add_model(output_price=1000)
    model_server.script += [Answer("a private remark", usage=(5, 10)), Answer('{"response": 1}', usage=(5, 10))]

    @agent
    def counts():
        return generate("Count.", output=int, max_tokens=300)

    sandbox.run(counts)
    assert "a private remark" in str(list(Charge.objects.values()))
    list(pruning.prune_runs(clock.now()))

    assert list(Charge.objects.values_list("run", "cost")) == [(None, Decimal("0.01"))] * 2
    assert "a private remark" not in str(list(Charge.objects.values()))
