"""Arguments stay as they were recorded: a validator converts them once, and no function changes them for others."""

from decimal import Decimal
from typing import Annotated

import pytest
from django.core.management import call_command
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, computed_field, field_validator

from tests.support.model_server import calls
from waypost import Pending, Refused, Retry, agent, call_tool, complete, spawn, step, tool, wait_for
from waypost.patterns import tool_loop

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


def test_a_converting_parameter_is_sent_as_approved_after_an_edit_of_another(sandbox, model_server):
    model_server.add_model()
    tried = []

    @tool(approval=True)
    def pay(memo: str, amount: Cents) -> str:
        tried.append(amount)
        if len(tried) == 1:
            raise Retry("busy")
        return "paid"

    @agent
    def work():
        return tool_loop("Pay.", [pay])

    model_server.script += [calls(("pay", {"memo": "a", "amount": 5})), "Done."]
    run = sandbox.run(work)
    shown = run.approvals[0]["arguments"]["amount"]
    run.approve(edit={"memo": "b"})
    sandbox.advance(60)
    assert [shown, *tried] == [500, 500, 500]


def test_an_undo_gets_a_converting_parameter_as_it_was_sent(sandbox):
    world = []

    @tool(undo=lambda call, result: world.append(call.arguments["amount"]))
    def pay(amount: Cents) -> None:
        world.append(amount)

    @agent
    def work():
        pay(500), wait_for("never")

    sandbox.run(work).cancel(undo=True)
    assert world == [500, 500]


@pytest.mark.parametrize("how", ["python", "command", "spawn"])
def test_an_agents_input_is_converted_once(sandbox, how):
    seen = []

    @agent
    def work(amount: Cents, parts: list[Cents]):
        seen.append((amount, parts))

    @agent
    def parent():
        spawn(work, {"amount": 5, "parts": [1]}).result()

    if how == "command":
        call_command("submit", "work", "amount=5", "parts=[1]")
        sandbox.settle()
    else:
        sandbox.run(parent) if how == "spawn" else sandbox.run(work, {"amount": 5, "parts": [1]})
    assert seen == [(500, [100])] * 2


def test_a_late_answer_is_converted_once(sandbox):
    @tool
    def pay() -> Cents | Pending:
        return Pending()

    @agent
    def work():
        return pay()

    run = sandbox.run(work)
    complete(run.effects[0]["key"], 5)
    sandbox.settle()
    assert run.result == 500


@pytest.mark.parametrize("declare", [step, tool])
def test_the_agent_sees_no_change_that_replay_would_not_make(sandbox, declare):
    @declare
    def spoil(payment):
        payment["lines"].clear()

    @agent
    def work():
        spoil(payment := {"lines": [5]})
        return payment

    assert sandbox.run(work).result == {"lines": [5]}


def test_a_look_up_gets_the_arguments_as_they_were_sent(sandbox):
    asked = []

    @tool(lookup=lambda call: asked.append(call.arguments) or "booked")
    def pay(payment: dict) -> str:
        payment["amount"] *= 100
        raise ConnectionResetError

    @agent
    def work():
        return pay({"amount": 5})

    assert (sandbox.run(work).result, asked) == ("booked", [{"payment": {"amount": 5}}])


@pytest.mark.parametrize("option", ["approval", "describe", "once", "simulate", "cost"])
def test_an_option_with_a_misspelt_parameter_is_refused_as_the_tool_is_declared(option):
    def pay(name, amount): ...

    for fitting in (lambda name: 1, lambda first, second: 1, lambda *all: 1, lambda: 1, max):
        tool(**{option: fitting})(pay)
    with pytest.raises(TypeError, match=rf"{option}= of tool pay takes \(nme\).*by name: name, amount"):
        tool(**{option: lambda nme: 1})(pay)


class Line(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def to_cents(cls, euros):
        return euros * 100


class Capped(Line):
    amount: int = Field(le=1000)


class Order(BaseModel):
    price: int
    count: int

    @computed_field
    @property
    def total(self) -> int:
        return self.price * self.count


@pytest.mark.parametrize(
    ("annotation", "given"),
    [(Annotated[Decimal, BeforeValidator(lambda text: text.replace(",", ""))], "1,200.50"), (Capped, {"amount": 400})],
)
def test_input_that_no_worker_could_load_is_refused_at_once(sandbox, annotation, given):
    @agent
    def work(value: annotation): ...

    with pytest.raises(Refused, match="A validator must accept what it returns"):
        sandbox.run(work, {"value": given})


def test_a_line_that_a_reviewer_adds_is_sent_as_approved(sandbox):
    sent = []

    @tool(approval=True)
    def pay(lines: list[Line]) -> None:
        sent.extend(line.amount for line in lines)

    @agent
    def work():
        call_tool(pay, {"lines": [{"amount": 4}]})

    run = sandbox.run(work)
    assert run.approvals[0]["arguments"] == {"lines": [{"amount": 400}]}
    run.approve(edit={"lines": [{"amount": 300}, {"amount": 100}]})
    assert sent == [300, 100]


def test_an_optional_model_that_a_reviewer_fills_in_is_sent_as_approved(sandbox):
    sent = []

    @tool(approval=True)
    def pay(line: Line, tip: Line | None = None) -> None:
        sent.extend([line.amount, tip.amount])

    @agent
    def work():
        call_tool(pay, {"line": {"amount": 4}})

    sandbox.run(work).approve(edit={"tip": {"amount": 50}})
    assert sent == [400, 50]


@pytest.mark.parametrize("kind", [int, float, Decimal])
def test_an_edited_number_is_sent_as_approved(sandbox, kind):
    sent = []

    @tool(approval=True)
    def pay(cents: Annotated[kind, AfterValidator(lambda euros: euros * 100)]) -> None:
        sent.append(cents)

    @agent
    def work():
        call_tool(pay, {"cents": 4})

    sandbox.run(work).approve(edit={"cents": 300})
    assert sent == [300]


def test_an_edit_of_another_argument_leaves_a_plain_number_alone(sandbox):
    sent = []

    @tool(approval=True)
    def pay(cents: Annotated[Decimal, AfterValidator(lambda euros: euros * 100)], memo: str) -> None:
        sent.append(cents)

    @agent
    def work():
        pay(400, "rent")

    sandbox.run(work).approve(edit={"memo": "June"})
    assert sent == [400]


def test_a_models_own_dump_is_valid_input(sandbox):
    @agent
    def work(order: Order):
        return order.total

    assert sandbox.run(work, {"order": Order(price=2, count=3).model_dump()}).result == 6


@pytest.mark.parametrize("option", ["lookup", "undo", "recheck", "reference", "verify", "fallback"])
def test_an_option_that_could_never_be_called_is_refused_as_the_tool_is_declared(option):
    @tool
    def other(one, two, three): ...

    with pytest.raises(TypeError, match=f"{option}= of tool book must take"):

        @tool(**{option: other})
        def book(): ...
