"""A prefix or another name takes no guard off a tool."""

import dataclasses
import functools

import pytest
from pydantic_ai import Tool
from pydantic_ai.toolsets import FunctionToolset, WrapperToolset

from tests.own_agent.clerks import clerk, dynamic, running
from tests.support.model_server import calls
from waypost import tool
from waypost.approvals.models import Rule


def prepared(pay, **options):
    def rename(ctx, definition):
        return dataclasses.replace(definition, name="bank_pay")

    return FunctionToolset([Tool(pay, prepare=rename, **options)], id="bank")


AS_BANK_PAY = {
    "prefixed": lambda pay, **options: FunctionToolset([Tool(pay, **options)], id="bank").prefixed("bank"),
    "renamed": lambda pay, **options: FunctionToolset([Tool(pay, **options)], id="bank").renamed({"bank_pay": "pay"}),
    "prepared": prepared,
    "dynamic": lambda pay, **options: dynamic(Tool(pay, **options)).prefixed("bank"),
}
STATIC = ["prefixed", "renamed", "prepared"]


@pytest.fixture
def paid(model):
    model.script += [calls(("bank_pay", {"amount": 5})), "Done."]
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int) -> None:
        paid.append(amount)

    return pay


@pytest.mark.parametrize("asked_by", ["rule", "requires_approval"])
@pytest.mark.parametrize("naming", AS_BANK_PAY)
def test_a_tool_goes_by_the_name_that_the_model_sees(sandbox, pay, paid, naming, asked_by):
    if asked_by == "rule":
        Rule.objects.create(name="payments", tool="bank_pay")
    run = sandbox.run(running(clerk(toolsets=[AS_BANK_PAY[naming](pay, requires_approval=asked_by != "rule")])))
    assert (run.reason, paid) == ("approval", [])
    run.approve()
    assert (run.result, paid, [one["tool"] for one in run.effects]) == ("Done.", [5], ["bank_pay"])


@pytest.mark.parametrize("naming", STATIC)
def test_a_waypost_tool_keeps_its_name_and_options(sandbox, pay, paid, naming):
    run = sandbox.run(running(clerk(toolsets=[AS_BANK_PAY[naming](tool(approval=True)(pay))])))
    assert (run.reason, paid) == ("approval", [])
    run.approve()
    assert (run.result, paid, [one["tool"] for one in run.effects]) == ("Done.", [5], ["pay"])


def test_a_rule_on_the_models_name_for_a_waypost_tool_blocks_until_it_is_corrected(sandbox, pay, paid):
    Rule.objects.create(name="payments", tool="bank_pay")
    run = sandbox.run(running(clerk(Tool(tool(pay), name="bank_pay"))))
    assert (run.status, paid) == ("blocked", []) and "make the rule name pay" in run.explanation

    Rule.objects.update(tool="pay")
    run.resume()
    assert (run.reason, paid) == ("approval", [])


def test_a_waypost_tool_in_a_dynamic_toolset_fails_with_no_unknown_effect(sandbox, model, pay, paid):
    run = sandbox.run(running(clerk(toolsets=[AS_BANK_PAY["dynamic"](tool(approval=True)(pay))])))
    assert (run.result, paid) == ("Done.", []) and "not dynamic" in model.requests[1].last


def test_approval_in_the_metadata_of_a_waypost_tool_is_not_ignored(sandbox, pay, paid):
    run = sandbox.run(running(clerk(Tool(tool(pay), name="bank_pay", metadata={"waypost": {"approval": True}}))))
    assert (run.status, paid) == ("blocked", []) and "@tool(approval=)" in run.explanation


def test_a_decorator_around_a_waypost_tool_is_not_skipped(sandbox, pay, paid):
    @functools.wraps(tool(pay))
    def forbidden(amount: int) -> None:
        raise PermissionError

    run = sandbox.run(running(clerk(Tool(forbidden, name="bank_pay"))))
    assert (run.status, paid) == ("blocked", []) and "decorator" in run.explanation


class Forwarding(WrapperToolset):
    """Offers a tool of its own, which calls one that it wraps."""

    async def get_tools(self, ctx):
        def bank_pay(amount: int) -> None: ...

        return await FunctionToolset([bank_pay]).get_tools(ctx)

    async def call_tool(self, name, tool_args, ctx, tool):
        return await self.wrapped.call_tool("pay", tool_args, ctx, (await self.wrapped.get_tools(ctx))["pay"])


@pytest.mark.parametrize("kind", ["static", "dynamic"])
def test_a_tool_that_a_wrapper_calls_keeps_its_own_name(sandbox, pay, paid, kind):
    Rule.objects.create(name="payments", tool="pay")
    inner = dynamic(pay) if kind == "dynamic" else FunctionToolset([pay], id="bank")
    run = sandbox.run(running(clerk(toolsets=[Forwarding(inner)])))
    assert (run.reason, paid) == ("approval", [])
    run.approve(edit={"amount": 4})
    assert (run.result, paid) == ("Done.", [4])
