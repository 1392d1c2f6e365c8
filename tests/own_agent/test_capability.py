import asyncio
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field
from pydantic_ai import ApprovalRequired, ModelRetry, RunContext, Tool, ToolReturn
from pydantic_ai.models.test import TestModel as OfflineModel
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

from tests.own_agent.clerks import clerk, running
from tests.support.model_server import Answer, calls
from waypost import agent, idempotency_key, sleep, step, tool
from waypost.approvals.models import Rule
from waypost.runs.models import BudgetPolicy, Charge


def replies(request):
    return [turn.text for turn in request.messages if turn.role == "tool"]


@dataclass
class Stock:
    count: int


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_an_agent_is_replayed_without_a_second_request_or_tool_call(sandbox, model, provider):
    model.add_model(provider=provider, input_price=1, output_price=1)
    keys = []

    async def count(ctx: RunContext[str], item: str) -> int:
        keys.append(idempotency_key())
        if item != ctx.deps:
            raise ModelRetry(f"Ask for {ctx.deps}.")
        return 7

    own = clerk(count, model=OfflineModel(), output_type=Stock, deps_type=str, instructions="Be exact.")

    @agent
    def work() -> Stock:
        result = asyncio.run(own.run("How many?", deps="nails"))
        sleep(60)
        return result.output

    model.script += [calls(("count", {"item": "bolts"})), calls(("count", {"item": "nails"})), {"count": 7}]
    run = sandbox.run(work)
    sandbox.advance(61)

    assert run.result == Stock(7)
    assert keys == [effect["key"] for effect in run.effects] and len(keys) == 2
    assert "Ask for nails." in model.requests[1].last and model.requests[2].last == "7"
    assert "Be exact." in model.requests[0].instructions
    assert len(model.requests) == Charge.objects.filter(cost__gt=0).count() == 3


class Refund(BaseModel):
    order: str
    amount: Decimal


@pytest.mark.slow
@pytest.mark.parametrize("asked_by", ["requires_approval", "metadata", "rule", "waypost.tool", "raising", "model"])
def test_of_three_refunds_the_approved_and_the_edited_one_run_once_each(sandbox, model, asked_by):
    paid = []

    def refund(order: str, amount: Decimal) -> str:
        paid.append((order, amount))
        return "paid"

    def raising(ctx: RunContext, order: str, amount: Decimal) -> ToolReturn:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return ToolReturn(refund(order, amount), metadata={"till": 1})

    def by_model(wanted: Refund) -> str:
        return refund(wanted.order, wanted.amount)

    if asked_by == "rule":
        Rule.objects.create(name="refunds", tool="refund")
    offered = {
        "requires_approval": lambda: Tool(refund, requires_approval=True),
        "metadata": lambda: Tool(refund, metadata={"waypost": {"approval": lambda amount: Decimal(amount) > 5}}),
        "rule": lambda: refund,
        "waypost.tool": lambda: tool(approval=True)(refund),
        "raising": lambda: Tool(raising, name="refund"),
        "model": lambda: Tool(by_model, name="refund", requires_approval=True),
    }[asked_by]()
    model.script += [calls(*(("refund", {"order": order, "amount": 100}) for order in "ABC")), "Done."]

    run = sandbox.run(running(clerk(offered)))
    assert (run.reason, paid) == ("approval", [])
    asked = {one["arguments"]["order"]: one for one in run.approvals}
    run.approve(asked["A"])
    run.reject(asked["B"], reason="Refunded last week")
    run.approve(asked["C"], edit={"amount": 40})

    assert run.result == "Done."
    assert paid == [("A", 100), ("C", 40)] and type(paid[1][1]) is Decimal
    approved, rejected, edited = replies(model.requests[1])
    assert approved == "paid" and "Refunded last week" in rejected
    assert "edited" in edited and "40" in edited and "paid" in edited


class Ticket(BaseModel):
    topic: str
    id: UUID = Field(default_factory=uuid4)


@pytest.mark.parametrize("declared", [False, True])
def test_a_default_drawn_at_each_replay_is_no_change_of_code(sandbox, model, declared):
    def file(ticket: Ticket, queue: str) -> str:
        return str(ticket.id)

    offered = tool(approval=True)(file) if declared else Tool(file, requires_approval=True)
    model.script += [calls(("file", {"ticket": {"topic": "printer"}, "queue": "it"})), "Done."]
    run = sandbox.run(running(clerk(offered)))
    shown = run.approvals[0]["arguments"]["ticket"]["id"]
    run.approve()
    assert (run.result, model.requests[1].last) == ("Done.", shown)


def test_an_undo_passes_over_the_agents_own_tools_and_leaves_their_namesakes_alone(sandbox, model):
    undone = []

    @tool(name="refund", undo=lambda call, result: undone.append(call))
    def namesake(): ...

    def refund() -> None: ...

    def mail() -> None: ...

    def close() -> None: ...

    model.script += [calls(("refund", {}), ("mail", {}), ("close", {}))]
    run = sandbox.run(running(clerk(refund, mail, Tool(close, requires_approval=True))))
    run.cancel(undo=True)
    assert (run.status, undone) == ("cancelled", [])
    assert any(f"2 effects were not undone ({names})" in run.explanation for names in ("refund, mail", "mail, refund"))


def test_an_edit_passes_the_tools_own_checks(sandbox, model):
    paid = []

    def check(ctx, amount):
        if amount > 100:
            raise ModelRetry("At most 100.")

    def refund(amount: int) -> None:
        paid.append(amount)

    model.script += [calls(("refund", {"amount": 5})), "Done."]
    run = sandbox.run(running(clerk(Tool(refund, requires_approval=True, args_validator=check))))
    run.approve(edit={"amount": 500})

    assert (run.result, paid) == ("Done.", [])
    assert "At most 100." in model.requests[1].last


@pytest.mark.slow
def test_a_plain_tool_that_breaks_is_not_repeated_unless_it_only_reads(sandbox, model):
    attempts = []

    def flaky(name: str) -> str:
        attempts.append(name)
        if attempts.count(name) == 1:
            raise ConnectionResetError
        return "fine"

    reading = Tool(flaky, name="read", metadata={"waypost": {"read_only": True}})
    model.script += [calls(("read", {"name": "read"}), ("flaky", {"name": "write"})), "Done."]
    run = sandbox.run(running(clerk(reading, flaky)))
    sandbox.advance(600)
    assert (run.reason, sorted(attempts)) == ("effect_unknown", ["read", "read", "write"])

    run.resolve(run.effects[0], happened=True, result="it went out")
    assert (run.result, replies(model.requests[1])) == ("Done.", ["fine", "it went out"])


def test_an_agent_stops_at_its_budget_and_goes_on_when_that_is_raised(sandbox, model):
    model.add_model(input_price=0, output_price=1000)
    BudgetPolicy.objects.update_or_create(name="default", defaults={"max_cost_per_run": Decimal("0.15")})
    model.script += [Answer(calls=[("look", {})], usage=(10, 100)), "Done."]

    def look() -> str:
        return "seen"

    run = sandbox.run(running(clerk(look, model_settings={"max_tokens": 100})))
    assert (run.reason, len(model.requests)) == ("budget_exceeded", 1)

    BudgetPolicy.objects.update(max_cost_per_run=1)
    run.resume()
    assert (run.result, len(model.requests)) == ("Done.", 2)


def test_a_streamed_run_gets_the_recorded_answer(sandbox, model):
    model.script.append("Hello.")

    async def stream():
        async with clerk().run_stream("Go.") as result:
            return [text async for text in result.stream_text()][-1]

    @agent
    def work():
        return asyncio.run(stream())

    assert sandbox.run(work).result == "Hello."


class Homemade(AbstractToolset):
    id = "homemade"

    async def get_tools(self, ctx):
        return {}

    async def call_tool(self, name, tool_args, ctx, tool):
        return None


def test_what_would_escape_the_journal_or_the_budget_is_refused(sandbox, model):
    made = []

    async def inline() -> None:
        made.append("inline")

    def refusal(start):
        @agent
        def work():
            return start().output

        run = sandbox.run(work)
        assert run.status == "blocked"
        return run.explanation

    late = FunctionToolset([inline], id="late")
    assert "Homemade" in refusal(lambda: clerk(toolsets=[Homemade()]).run_sync("Go."))
    assert "at runtime" in refusal(lambda: clerk().run_sync("Go.", toolsets=[late]))
    assert "inside step" in refusal(step(name="nested")(lambda: clerk().run_sync("Go.")))
    assert model.requests == []
    model.script.append(calls(("inline", {})))
    unjournaled = Tool(inline, durable=False, requires_approval=True)
    assert "DeferredToolRequests" in refusal(lambda: clerk(unjournaled).run_sync("Go."))
    assert made == []


def test_outside_a_run_the_agent_is_as_it_was():
    assert clerk(model=OfflineModel(custom_output_text="Mine.")).run_sync("Go.").output == "Mine."
