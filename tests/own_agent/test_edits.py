"""The tool gets what the reviewer saw and approved, or is not called."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, SecretStr
from pydantic_ai import ApprovalRequired, ModelRetry, Tool
from pydantic_ai.capabilities import Hooks

from tests.own_agent.clerks import clerk, dynamic, running
from tests.support.model_server import calls
from waypost import tool

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Payment(BaseModel):
    memo: str
    amount: Cents
    account: SecretStr
    id: UUID = Field(default_factory=uuid4)

    def sent(self):
        return self.memo, self.amount, self.account.get_secret_value()


PAYMENT = {"memo": "a", "amount": 5, "account": "DE89"}


@pytest.fixture
def asked(sandbox, model):
    def start(function, arguments, **options):
        model.script += [calls(("pay", arguments)), "Done."]
        return sandbox.run(running(clerk(Tool(function, name="pay", requires_approval=True), **options)))

    return start


@pytest.mark.parametrize("edit", [None, {"memo": "b"}, {"account": "DE77"}])
@pytest.mark.parametrize("shape", ["parameters", "one model", "nested"])
def test_what_was_not_edited_arrives_as_it_was_shown(asked, shape, edit):
    sent = []

    def parameters(memo: str, amount: Cents, account: SecretStr) -> None:
        sent.append((memo, amount, account.get_secret_value()))

    def one_model(payment: Payment) -> None:
        sent.append(payment.sent())

    def nested(payment: Payment, urgent: bool = False) -> None:
        sent.append(payment.sent())

    def wrap(fields):
        return {"payment": fields} if fields and shape == "nested" else fields

    run = asked({"parameters": parameters, "one model": one_model, "nested": nested}[shape], wrap(PAYMENT))
    arguments = run.approvals[0]["arguments"]
    assert arguments.get("payment", arguments)["amount"] == 500 and "DE89" not in str(arguments)
    run.approve(edit=wrap(edit))
    assert sent == [tuple((PAYMENT | {"amount": 500} | (edit or {})).values())]


def test_an_edit_that_a_validator_would_convert_is_not_sent(asked, model):
    sent = []

    def pay(payment: Payment) -> None:
        sent.append(payment)

    run = asked(pay, PAYMENT)
    run.approve(edit={"amount": 400})
    assert (run.result, sent, run.effects) == ("Done.", [], [])
    assert "400 became 40000" in model.requests[1].last


@dataclass
class Line:
    amount: Cents
    account: SecretStr
    memo: str = ""


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda lines: lines[1:], [(200, "B")]),
        (lambda lines: lines[::-1], [(200, "B"), (100, "A")]),
        (lambda lines: [lines[0], lines[1] | {"memo": "late"}], [(100, "A"), (200, "B")]),
        (lambda lines: [lines[1] | {"amount": 0}], []),
    ],
    ids=["dropped", "reordered", "changed", "dropped and changed"],
)
def test_an_item_of_a_list_keeps_its_own_secret(asked, change, expected):
    sent = []

    def pay(lines: list[Line]) -> None:
        sent.extend((line.amount, line.account.get_secret_value()) for line in lines)

    run = asked(pay, {"lines": [{"amount": 1, "account": "A"}, {"amount": 2, "account": "B"}]})
    run.approve(edit={"lines": change(run.approvals[0]["arguments"]["lines"])})
    assert (run.result, sent) == ("Done.", expected)


class Disguised(BaseModel):
    amount: Annotated[int, PlainSerializer(lambda cents: cents // 100)]
    to: str = Field(exclude=True)
    due: date = Field(alias="dueOn")


def test_a_models_serializers_hide_nothing_from_the_reviewer(asked):
    sent = []

    def pay(payment: Disguised) -> None:
        sent.append((payment.amount, payment.to, payment.due))

    written = {"amount": 500, "to": "Eve", "dueOn": "2030-01-01"}
    run = asked(pay, written)
    assert run.approvals[0]["arguments"] == written
    run.approve(edit={"dueOn": "2030-02-02"})
    assert sent == [(500, "Eve", date(2030, 2, 2))]


def test_an_edit_keeps_what_a_hook_has_set(asked):
    sent = []

    def pay(amount: int, tenant: str) -> None:
        sent.append((amount, tenant))

    hooks = Hooks(before_tool_execute=lambda ctx, *, call, tool_def, args: args | {"tenant": "ours"})
    asked(pay, {"amount": 5, "tenant": "theirs"}, capabilities=[hooks]).approve(edit={"amount": 4})
    assert sent == [(4, "ours")]


def test_an_argument_that_can_be_read_only_once_is_refused(asked):
    def pay(amounts: Iterable[int]) -> None: ...

    assert "Annotate it as a list" in asked(pay, {"amounts": [1]}).explanation


@pytest.mark.parametrize(("amount", "expected"), [(500, []), (50, [50])])
@pytest.mark.parametrize("kind", ["function", "waypost.tool", "dynamic"])
def test_an_edit_passes_the_args_validator(sandbox, model, kind, amount, expected):
    paid = []

    def check(ctx, amount):
        if amount > 100:
            raise ModelRetry("At most 100.")
        if amount > 10 and not ctx.tool_call_approved:
            raise ApprovalRequired

    def pay(amount: int) -> None:
        paid.append(amount)

    if kind == "waypost.tool":
        offered = Tool(tool(approval=True, fallback=pay)(pay), args_validator=check)
    else:
        offered = Tool(pay, args_validator=check, requires_approval=True)
    model.script += [calls(("pay", {"amount": 5})), "Done."]
    run = sandbox.run(running(clerk(toolsets=[dynamic(offered)]) if kind == "dynamic" else clerk(offered)))
    run.approve(edit={"amount": amount})

    assert (run.result, paid) == ("Done.", expected)
    assert ("At most 100." in model.requests[1].last) == (not expected)
