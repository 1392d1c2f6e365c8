"""The public names that the patterns are made of."""

from contextlib import suppress
from decimal import Decimal

import pytest

from waypost import Done, Refused, Rejected, agent, block, call_tool, each, last_call, loop, recorded, step, tool
from waypost.runs.models import Checkpoint


def test_call_tool_gives_a_tool_typed_arguments_and_refuses_those_that_do_not_fit(sandbox):
    paid = []

    @tool
    def pay(amount: Decimal) -> None:
        paid.append(amount)

    @agent
    def work() -> str:
        call_tool(pay, {"amount": 19.99})
        with pytest.raises(Refused) as refusal:
            call_tool(pay, {"amount": "much", "to": "me"})
        return str(refusal.value)

    message = sandbox.run(work).result
    assert "amount: Input should be a valid decimal" in message and "to: there is no such parameter" in message
    assert paid == [Decimal("19.99")]


@pytest.mark.slow
def test_a_record_tells_of_an_edit_and_a_rejection_and_keeps_secrets(sandbox):
    @tool(approval=True, secret="pin")
    def pay(amount: Decimal, pin: str) -> Decimal:
        return amount

    def attempt(amount):
        with suppress(Rejected):
            pay(Decimal(amount), "1234")
        call = recorded([last_call()])[last_call()]
        return call.edited, call.acted, type(call.error).__name__

    @agent
    def work():
        return each([1, 2, 3], attempt)

    run = sandbox.run(work)
    first, second, third = run.approvals
    run.approve(first)
    run.reject(second)
    run.approve(third, edit={"amount": 2})

    edit = {"amount": "2", "pin": "••••••"}
    assert run.result == [(None, True, "NoneType"), (None, False, "Rejected"), (edit, True, "NoneType")]


def test_an_earlier_turn_can_be_read_by_its_key_unless_it_was_tampered_with(sandbox):
    @step
    def price() -> Decimal:
        return Decimal("1.50")

    def turn(key: str):
        if key:
            block("Check the price, then resume.")
            return Done(recorded([key, "no such call"])[key].result(Decimal))
        price()
        return last_call()

    @agent
    def work():
        return loop(turn, "")

    sound, damaged = sandbox.run(work), sandbox.run(work)
    assert (sound.status, sound.reason) == ("blocked", "error")
    assert "Check the price, then resume." in sound.explanation
    Checkpoint.objects.filter(step__run=damaged.id, step__name="price").update(output=b'{"$decimal":"9"}')
    sound.resume()
    damaged.resume()

    assert sound.result == Decimal("1.50")
    assert damaged.reason == "checkpoint_corrupt"


def test_a_turn_may_change_its_state_in_place(sandbox):
    def turn(seen: list[int]):
        seen.append(len(seen))
        if len(seen) < 3:
            return seen
        block("Resume.")
        return Done(seen)

    @agent
    def work():
        return loop(turn, [])

    run = sandbox.run(work)
    run.resume()
    assert run.result == [0, 1, 2]


def test_call_tool_does_not_let_nan_slip_under_a_threshold():
    @tool(approval=lambda amount: amount >= 100)
    def pay(amount: float) -> float:
        return amount

    assert call_tool(pay, {"amount": "5"}) == 5
    with pytest.raises(Refused, match="must be finite"):
        call_tool(pay, {"amount": "NaN"})
