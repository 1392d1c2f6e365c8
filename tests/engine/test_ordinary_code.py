"""Code that is written without a thought for replay is right, or stopped."""

import contextvars
import decimal
import itertools
from contextlib import suppress
from datetime import timedelta

import pytest
from opentelemetry import trace

from tests.support.in_process import forget_local_definitions as deploy
from waypost import (
    Done,
    Fail,
    Pending,
    Rejected,
    Skip,
    TimedOut,
    agent,
    ask,
    each,
    generate,
    last_call,
    loop,
    now,
    recorded,
    sleep,
    spawn,
    step,
    tool,
    wait_for,
)
from waypost.runs.budgets import raise_cap
from waypost.runs.declarations.definitions import definition_of
from waypost.runs.engine.execution import play_dry
from waypost.runs.models import Checkpoint, Run, Step

HOUR = 3600
SENT = []
TOTALS = {}
customer = contextvars.ContextVar("customer", default="nobody")


@pytest.fixture(autouse=True)
def nothing_sent():
    SENT.clear()


@tool(name="ordinary.refund", approval=lambda amount: amount >= 500)
def refund(amount: int) -> int:
    SENT.append(amount)
    return amount


def test_a_run_cannot_end_having_passed_over_a_payment(sandbox):
    @agent
    def shared_limit():
        paid = []
        each([900, 400], lambda amount: sum(paid) + amount <= 1000 and paid.append(refund(amount)))
        return paid

    run = sandbox.run(shared_limit)
    run.approve()
    assert run.reason == "code_changed" and "each#0[1]/ordinary.refund#0, which went out" in run.explanation
    run.resume(accept=True)
    assert (run.result, SENT) == ([900], [400, 900])


@pytest.mark.parametrize("ending", [None, Skip, Fail])
@pytest.mark.parametrize(
    ("first", "blocks"),
    [
        (lambda: refund(1), True),
        (lambda: refund(900), True),
        (lambda: loop(lambda n: Done(refund(n)), 1), True),
        (lambda: spawn("idle", detach=True), True),
        (lambda: tool(name="look", read_only=True)(lambda: 1)(), False),
        (lambda: loop(Done, 1), False),
    ],
)
def test_removed_code_blocks_the_end_only_if_it_acted_or_was_approved(sandbox, first, blocks, ending):
    agent(name="idle")(lambda: None)
    run = sandbox.run(agent(name="work")(lambda: (first(), wait_for("go"))))
    deploy()

    @agent
    def work():
        if ending:
            raise ending

    run.approve() if run.approvals else run.signal("go")
    assert (run.reason == "code_changed") == blocks


class Tally:
    total = 0

    def add(self, amount):
        self.total += amount


def with_closure():
    total = 0

    def add(amount):
        nonlocal total
        total += amount

    return add, lambda: total


def with_object():
    tally = Tally()
    return tally.add, lambda: tally.total


def with_global():
    TOTALS.clear()
    return lambda amount: TOTALS.update({amount: amount}), lambda: sum(TOTALS.values())


def with_iterator():
    left = (n for n in itertools.count())
    return lambda amount: [next(left) for _ in range(amount)], lambda: next(left)


def with_context_variable():
    return lambda amount: customer.set(customer.get(0) + amount), customer.get


def with_a_librarys_decorator():
    add, total = with_closure()
    return trace.get_tracer("own").start_as_current_span("adding")(add), total


def with_function_attribute():
    def add(amount):
        add.total += amount

    add.total = 0
    return add, lambda: add.total


def with_class_variable():
    class Sums:
        total = decimal.Decimal(0)

    return lambda amount: setattr(Sums, "total", Sums.total + amount), lambda: Sums.total


@pytest.mark.parametrize(
    "outside",
    [
        with_closure,
        with_object,
        with_global,
        with_iterator,
        with_context_variable,
        with_a_librarys_decorator,
        with_function_attribute,
        with_class_variable,
    ],
)
def test_what_a_loop_changes_outside_its_state_survives_replay(sandbox, outside):
    @agent
    def collecting():
        add, total = outside()

        def turn(n: int):
            if n in (2, 4):
                add(refund(n))
            sleep(60)
            return Done(n) if n == 5 else n + 1

        return loop(turn, 0), total()

    run = sandbox.run(collecting)
    sandbox.advance(HOUR)
    assert (run.result, SENT) == ((5, 6), [2, 4])
    assert Step.objects.filter(kind="turn").count() == (0 if outside is with_iterator else 2)


def test_changes_that_an_earlier_release_has_lost_block_the_run(sandbox):
    def release(collects):
        @agent
        def collecting():
            found = []

            def turn(n: int):
                found.extend([n] * collects)
                return Done(wait_for("go")) if n else 1

            loop(turn, 0)

        return collecting

    run = sandbox.run(release(collects=False))
    Step.objects.filter(kind="turn").update(versions={})
    deploy()
    assert "outside its state" in play_dry(Run.objects.get(), definition_of(release(collects=True))).blocks[0][1]
    run.signal("go")
    run.resume(accept=True)
    assert run.status == "succeeded"


def test_a_missing_checkpoint_of_an_earlier_turn_is_called_damage(sandbox):
    @agent
    def looking_back():
        key = loop(lambda _: Done((now(), last_call())[1]), None)
        wait_for("go")
        return recorded([key])[key].kind

    run = sandbox.run(looking_back)
    Checkpoint.objects.filter(step__kind="now").delete()
    run.signal("go")
    assert run.reason == "checkpoint_corrupt" and "now#0 is missing" in run.explanation


def test_errors_return_gives_outcomes_and_blocks_on_a_bug(sandbox):
    @agent
    def refunds(amounts: list):
        return [type(one).__name__ for one in each(amounts, lambda amount: refund(amount.real), errors="return")]

    run = sandbox.run(refunds, {"amounts": [1, 900]})
    run.reject()
    assert run.result == ["int", Rejected.__name__]
    run = sandbox.run(refunds, {"amounts": [1, "2"]})
    assert run.status == "blocked" and "AttributeError" in run.explanation


@pytest.mark.parametrize(
    "construct", [lambda body: each([1], lambda n: body(n), errors="return"), lambda body: loop(body, 1)]
)
def test_an_async_generator_as_a_branch_or_turn_is_refused(sandbox, construct):
    async def body(n):
        yield refund(n)

    assert "has not run" in sandbox.run(agent(name="work")(lambda: construct(body))).explanation


def test_the_results_of_a_set_pair_up_with_it(sandbox):
    numbers = {8, 1, 17, 10, 200}
    assert sandbox.run(agent(name="work")(lambda: each(numbers, refund))).result == list(numbers)


@pytest.mark.django_db(transaction=True)
def test_context_reaches_branches_and_leaks_from_no_step_or_run(sandbox):
    @step
    def price(n: int) -> str:
        seen = f"{customer.get()} {decimal.Decimal('2.665').quantize(decimal.Decimal('0.01'))}"
        customer.set("a step")
        decimal.getcontext().rounding = decimal.ROUND_UP
        return seen

    @agent
    def pricing():
        first = [price(0), price(0)]
        customer.set("acme")
        decimal.getcontext().rounding = decimal.ROUND_HALF_UP
        return first + each([1, 2], price, concurrency=2)

    for _ in range(2):
        assert sandbox.run(pricing).result == ["nobody 2.66"] * 2 + ["acme 2.67"] * 2


@agent(name="ordinary.remind")
def remind(amount: int):
    sleep(60 * amount)
    if amount == 2:
        raise Fail("no address")
    refund(amount)


def test_a_parent_waits_for_the_children_that_it_never_asked_about(sandbox):
    @agent
    def reminders():
        spawn(remind, {"amount": 3})
        loop(lambda amount: Done(spawn(remind, {"amount": amount}).id), 1)
        with suppress(TimedOut):
            spawn(remind, {"amount": 4}).result(timeout=0)
        return spawn(remind, {"amount": 5}).cancel()

    run = sandbox.run(reminders)
    assert run.reason == "children"
    sandbox.advance(HOUR)
    assert (run.result, SENT) == (True, [1, 3])
    assert Run.objects.filter(status="cancelled").count() == 2


def test_a_parent_blocks_if_such_a_child_fails(sandbox):
    run = sandbox.run(agent(name="reminders")(lambda: len([spawn(remind, {"amount": n}) for n in (2, 3)])))
    sandbox.advance(HOUR)
    run.resume()
    assert run.status == "blocked" and "no address" in run.explanation and SENT == [3]
    run.resume(accept=True)
    assert run.result == 2


def test_a_result_that_does_not_fit_blocks_the_agent_that_gave_it(sandbox):
    @agent
    def count() -> int:
        return "many"

    run = sandbox.run(agent(name="asking")(lambda: spawn(count).result()))
    child = Run.objects.get(agent="count")
    assert (run.reason, child.reason) == ("children", "error") and __file__ in child.waits.get().detail


@pytest.mark.parametrize(
    "wait",
    [
        lambda left: wait_for("paid", timeout=left),
        lambda left: ask("Well?", timeout=left),
        lambda left: generate("Well?", timeout=left),
        lambda left: spawn(remind, {"amount": 1}).result(timeout=left),
        lambda left: tool(name="later")(lambda: Pending(timeout=left))(),
    ],
)
def test_a_timeout_that_has_passed_times_out(sandbox, wait):
    @agent
    def late():
        try:
            wait(timedelta(hours=-1))
        except TimedOut:
            return "too late"

    assert sandbox.run(late).result == "too late"


def test_a_sleep_past_the_deadline_blocks_until_that_is_raised(sandbox):
    run = sandbox.run(agent(name="renewal")(lambda: sleep(timedelta(days=120))))
    assert run.reason == "budget_exceeded" and "--raise duration=" in run.explanation
    raise_cap(Run.objects.get(), "duration", 121 * 24 * HOUR)
    sandbox.advance(timedelta(days=121))
    assert run.status == "succeeded"
