"""A fallback that pays is bound by the same approval as the tool it stands in for, and ends that tool's attempts."""

from decimal import Decimal

import pytest

from tests.support.in_process import forget_local_definitions
from tests.support.model_server import calls
from waypost import Pending, Retry, TimedOut, agent, tool, wait_for
from waypost.patterns import tool_loop
from waypost.runs.models import RetryPolicy


@pytest.fixture(autouse=True)
def one_attempt(db):
    RetryPolicy.objects.update(max_attempts=1)


@pytest.mark.parametrize("options", [{}, {"read_only": True}, {"atomic": True}], ids=str)
def test_a_fallback_gets_the_arguments_that_were_approved_also_after_a_wait(sandbox, options):
    paid = []

    @tool
    def pay_elsewhere(amount: Decimal) -> None:
        paid.append(amount)
        if len(paid) == 1:
            raise Retry("busy")

    @tool(approval=True, fallback=pay_elsewhere, **options)
    def pay(amount: Decimal) -> None:
        raise Retry("down")

    @agent
    def work():
        pay(Decimal(100))

    run = sandbox.run(work)
    run.approve(edit={"amount": 40})
    run.resume()
    assert (run.status, paid) == ("succeeded", [40, 40])


def define(paid, answer, **options):
    """The first bank is down for one attempt only."""
    outages = [Retry("down")]

    @tool
    def pay_elsewhere():
        paid.append("second bank")
        return answer

    @tool(fallback=pay_elsewhere, **options)
    def pay() -> str:
        if outages:
            raise outages.pop()
        paid.append("first bank")
        return "good"

    @agent
    def work():
        try:
            return pay()
        except TimedOut:
            return wait_for("go")

    return work


@pytest.mark.parametrize("when_exhausted", ["block", "raise"])
@pytest.mark.parametrize(("answer", "reason"), [("odd", "verification"), ([1], "error")])
def test_once_a_fallback_has_paid_a_bad_result_never_brings_the_tool_back(sandbox, answer, reason, when_exhausted):
    RetryPolicy.objects.update(when_exhausted=when_exhausted)
    paid = []
    run = sandbox.run(define(paid, answer, verify=lambda result: result == "good"))
    run.resume()
    assert (run.reason, paid) == (reason, ["second bank"])
    run.resume(accept=True)
    assert (run.status, paid) == ("succeeded" if reason == "verification" else "blocked", ["second bank"])


def test_a_fallback_that_went_out_and_got_no_answer_times_out_in_the_agent(sandbox):
    paid = []
    run = sandbox.run(define(paid, Pending(timeout=10)))
    sandbox.advance(60)
    assert (run.reason, paid) == ("signal", ["second bank"])


@pytest.mark.parametrize("successor", [None, "third_bank"])
def test_a_deploy_that_takes_away_a_fallback_in_doubt_blocks_the_run(sandbox, successor):
    paid = []

    def deploy(fallback, is_down):
        def bank():
            paid.append(fallback)
            raise ConnectionResetError

        forget_local_definitions()

        @tool(fallback=fallback and tool(name=fallback)(bank))
        def pay():
            if is_down:
                raise Retry("down")
            paid.append("first_bank")

        @agent
        def work():
            pay()

        return work

    run = sandbox.run(deploy("second_bank", is_down=True))
    sandbox.advance(60)
    deploy(successor, is_down=False)
    run.resolve(run.effects[-1], happened=True)
    assert (run.reason, paid) == ("code_changed", ["second_bank"])


def test_an_undo_cannot_fall_back_on_a_tool_since_a_stopped_run_starts_none():
    @tool
    def refund_elsewhere(call, result): ...

    @tool(fallback=refund_elsewhere)
    def refund(call, result): ...

    with pytest.raises(ValueError, match="falls back on tool refund_elsewhere"):

        @tool(undo=refund)
        def pay(): ...


def test_a_fallback_gets_what_was_approved_though_the_tool_changed_its_argument(sandbox):
    paid = []

    @tool
    def pay_elsewhere(payment: dict) -> None:
        paid.append(payment["amount"])

    @tool(approval=True, fallback=pay_elsewhere)
    def pay(payment: dict) -> None:
        payment["amount"] *= 100
        raise Retry("down")

    @agent
    def work():
        pay({"amount": 5})

    sandbox.run(work).approve()
    assert paid == [5]


def test_an_agent_is_no_fallback_since_it_could_act_and_then_fail():
    @agent
    def other_way(): ...

    with pytest.raises(TypeError, match="is agent other_way"):

        @tool(fallback=other_way)
        def pay(): ...


def test_once_is_refused_when_a_write_is_two_fallbacks_away():
    @tool
    def pay_elsewhere(invoice): ...

    @tool(read_only=True, fallback=pay_elsewhere)
    def find_earlier_payment(invoice): ...

    with pytest.raises(ValueError, match="would leave the identity free"):

        @tool(once=lambda invoice: invoice, fallback=find_earlier_payment)
        def pay(invoice): ...


def test_a_tool_loop_knows_that_a_fallback_paid(sandbox, model_server):
    model_server.add_model()
    paid = []

    @tool
    def pay_elsewhere(amount: int) -> str:
        paid.append(amount)
        return f"receipt-{len(paid)}"

    @tool(fallback=pay_elsewhere)
    def pay(amount: int) -> str:
        raise Retry("down")

    @agent
    def work():
        return tool_loop("Pay.", [pay], max_turns=10, window=2)

    model_server.respond = lambda request: calls(("pay", {"amount": 5})) if request.tools else "Summary."
    run = sandbox.run(work)
    assert len(paid) == 3 and "the same turns 3 times" in run.explanation
