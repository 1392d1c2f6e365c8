"""What holds in every framework."""

import threading
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator

from tests.frameworks import clerks
from tests.frameworks.clerks import finished, replies
from tests.support.model_server import Answer, calls
from waypost import DoNotRetry, idempotency_key, tool
from waypost.approvals.models import Rule
from waypost.runs.models import BudgetPolicy, Charge
from waypost.tools.models import Transcript


@pytest.fixture(params=["openai", "langchain", "plain_langchain", "pydantic_ai"])
def clerk(request):
    return lambda *functions, **options: getattr(clerks, f"with_{request.param}")(functions, options)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(to: str, amount: Decimal) -> str:
        paid.append((to, amount))
        return f"Paid {to}."

    return pay


def payments(*names):
    return calls(*(("pay", {"to": name, "amount": 5}) for name in names))


def test_calls_run_side_by_side_and_replay_repeats_nothing(sandbox, model, clerk):
    model.add_model(provider="anthropic", input_price=1, output_price=1)
    both, keys = threading.Barrier(2), []

    def pay(to: str, amount: int) -> dict:
        both.wait(20)
        keys.append(idempotency_key())
        return {"to": to}

    model.script += [Answer("Paying.", payments("ann", "bob").calls, thinking="Hm."), "Done."]
    run = sandbox.run(clerk(pay))

    assert finished(sandbox, run) == "Done."
    assert sorted(keys) == sorted(effect["key"] for effect in run.effects) and len(keys) == 2
    assert ["ann" in one for one in replies(model.requests[1])] == [True, False]
    assert model.requests[1].messages[1].attachments == ["thinking"]
    assert len(model.requests) == Charge.objects.filter(cost__gt=0).count() == 2
    assert Transcript.objects.exclude(reply=None).count() == 2


def test_a_rule_holds_each_call_and_the_model_hears_of_a_rejection_and_an_edit(sandbox, model, clerk, pay, paid):
    Rule.objects.create(name="payments", tool="pay")
    model.script += [payments("ann", "bob", "cat"), "Done."]
    run = sandbox.run(clerk(pay))
    asked = {one["arguments"]["to"]: one for one in run.approvals}
    assert (sorted(asked), paid) == (["ann", "bob", "cat"], [])

    run.approve(asked["cat"], edit={"amount": 4})
    assert paid == [("cat", Decimal(4))]
    run.reject(asked["ann"], reason="Not her.")
    run.approve(asked["bob"])

    assert (finished(sandbox, run), paid[1:]) == ("Done.", [("bob", Decimal(5))])
    ann, bob, cat = replies(model.requests[1])
    assert "rejected" in ann and "Not her." in ann and bob == "Paid bob."
    assert "edited" in cat and "4" in cat and "Paid cat." in cat


def test_a_reviewer_sees_what_the_tool_gets(sandbox, model, clerk, paid):
    def pay(amount: Annotated[int, AfterValidator(lambda dollars: dollars * 100)], memo: str = "none") -> None:
        paid.append((amount, memo))

    model.script += [calls(("pay", {"amount": 5}), ("pay", {"amount": 6})), "Done."]
    run = sandbox.run(clerk(pay, approval=True))
    asked = {one["arguments"]["amount"]: one for one in run.approvals}
    run.approve(asked[500], edit={"memo": "rent"})
    run.approve(asked[600], edit={"amount": 400})

    assert (finished(sandbox, run), paid) == ("Done.", [(500, "rent")])
    assert "not made" in replies(model.requests[1])[1]


@pytest.mark.parametrize("happened", [True, False])
def test_an_unknown_outcome_blocks_and_never_reaches_the_model(sandbox, model, clerk, paid, happened):
    def pay(to: str, amount: int) -> str:
        paid.append(to)
        if len(paid) == 1:
            raise TimeoutError("No answer.")
        return "Paid."

    model.script += [payments("ann"), "Done."]
    run = sandbox.run(clerk(pay))
    sandbox.advance(600)
    assert (run.reason, len(model.requests)) == ("effect_unknown", 1)

    run.resolve(run.effects[0], happened=happened, result="Paid." if happened else None)

    assert (finished(sandbox, run), len(paid)) == ("Done.", 1 if happened else 2)
    assert replies(model.requests[1]) == ["Paid."]


def test_the_model_is_told_of_calls_that_did_nothing(sandbox, model, clerk, paid):
    def pay(to: str, amount: int) -> None:
        paid.append(to)
        raise DoNotRetry("The account is closed.")

    model.script += [calls(("pay", {"to": "ann", "amount": "much"}), ("pay", {"to": "bob", "amount": 1})), "Done."]
    run = sandbox.run(clerk(pay))

    assert (finished(sandbox, run), paid) == ("Done.", ["bob"])
    invalid, closed = replies(model.requests[1])
    assert "amount" in invalid and "closed" in closed


def test_an_observing_run_reads_but_does_not_write(sandbox, model, clerk, pay, paid):
    @tool(read_only=True)
    async def balance(of: str) -> Decimal:
        return Decimal("7.50")

    model.script += [calls(("balance", {"of": "ann"})), payments("ann"), "Done."]
    run = sandbox.run(clerk(pay, balance), observe=True)

    assert (finished(sandbox, run), paid) == ("Done.", [])
    assert [effect["status"] for effect in run.effects] == ["simulated"] and "7.50" in model.requests[1].last


def test_a_budget_stops_the_next_request(sandbox, model, clerk, pay, paid):
    BudgetPolicy.objects.update_or_create(name="default", defaults={"max_steps": 2})
    model.respond = lambda request: payments("ann")
    run = sandbox.run(clerk(pay))

    assert (run.status, len(model.requests), len(paid)) == ("blocked", 1, 1) and "budget" in run.reason
