import asyncio
from dataclasses import dataclass, field

import agents
import pytest
from agents import Agent, GuardrailFunctionOutput, RunContextWrapper, Runner, SQLiteSession, function_tool
from agents.mcp import MCPServerStdio
from pydantic import BaseModel

from tests.frameworks.clerks import finished, replies, running
from tests.support.model_server import calls
from waypost import agent, sleep, tool
from waypost.approvals.models import Rule
from waypost.openai_agents import run, run_streamed, run_sync, tool_options


class Verdict(BaseModel):
    bad: bool


def output_of(clerk, input="Go.", **options):
    async def start():
        return (await run(clerk, input, **options)).final_output

    return running(start)


def test_a_handoff_leads_to_a_typed_answer_from_the_very_agent(sandbox, model):
    settings = agents.ModelSettings(temperature=0.25, store=False)
    judge = Agent("Judge", instructions="Judge it.", output_type=Verdict, model="gpt-5", model_settings=settings)

    async def start():
        result = await run(Agent("Triage", handoffs=[judge]), "Go.")
        return result.final_output, result.last_agent is judge, result.context_wrapper.usage.requests

    model.script += [calls(("transfer_to_judge", {})), {"bad": True}]
    work = sandbox.run(running(start))

    assert finished(sandbox, work) == (Verdict(bad=True), True, 2)
    assert (model.requests[1].instructions, model.requests[1].body["temperature"]) == ("Judge it.", 0.25)
    assert model.requests[1].body["store"] is False
    assert [step["key"] for step in work.report["steps"]][:2] == ["Triage.request#0", "Judge.request#0"]


@pytest.mark.parametrize("bad", [False, True])
def test_a_guardrails_own_run_is_journaled_too(sandbox, model, bad):
    checker = Agent("checker", output_type=Verdict)

    @agents.input_guardrail
    async def check(context, agent, input):
        verdict = (await Runner.run(checker, input)).final_output
        return GuardrailFunctionOutput(verdict, tripwire_triggered=verdict.bad)

    async def start():
        try:
            return (await run(Agent("clerk", input_guardrails=[check]), "Go.")).final_output
        except agents.InputGuardrailTripwireTriggered:
            return "Tripped."

    model.respond = lambda request: {"bad": bad} if request.output_tool else "Done."

    assert finished(sandbox, sandbox.run(running(start))) == ("Tripped." if bad else "Done.")
    assert len(model.requests) <= 2


def test_needs_approval_asks_a_reviewer_also_inside_an_agent_that_is_a_tool(sandbox, model):
    paid = []

    async def is_large(context, arguments, call_id):
        return arguments["amount"] > 10

    @function_tool(needs_approval=is_large, timeout=30)
    async def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    cashier = Agent("cashier", tools=[pay]).as_tool("cashier", "Pays.", needs_approval=True)
    model.script += [calls(("cashier", {"input": "Pay."})), calls(("pay", {"amount": 5}), ("pay", {"amount": 50}))]
    model.script += ["Both paid.", "Done."]
    work = sandbox.run(output_of(Agent("manager", tools=[cashier])))
    work.approve(edit={"input": "Pay both."})
    assert (paid, model.requests[1].last) == ([5], "Pay both.")
    sandbox.advance(3600)
    work.approve()

    assert (finished(sandbox, work), paid) == ("Done.", [5, 50])
    assert "edited" in model.requests[3].last and "Both paid." in model.requests[3].last


@dataclass
class Trip:
    seat: str | None = None
    log: list[str] = field(default_factory=list)
    client: object = field(default_factory=object)


def test_what_tools_change_in_the_context_outlasts_a_replay(sandbox, model):
    @function_tool
    async def book(context: RunContextWrapper[Trip], seat: str) -> None:
        await asyncio.sleep(0.01)
        context.context.seat = seat
        context.context.log.append(seat)

    async def start():
        log = (trip := Trip()).log
        await run(Agent("clerk", tools=[book]), "Go.", context=trip)
        return trip.seat, log

    model.script += [calls(("book", {"seat": "1A"}), ("book", {"seat": "2B"})), "Done."]

    assert finished(sandbox, sandbox.run(running(start))) == ("2B", ["1A", "2B"])


@dataclass(slots=True)
class Slotted:
    seats: list[str] = field(default_factory=list)


class Cart:
    def __init__(self):
        self.seats = []


@pytest.mark.parametrize(
    ("make", "seats"),
    [
        (Slotted, lambda own: own.seats),
        (list, lambda own: own),
        (lambda: {"cart": Cart()}, lambda own: own["cart"].seats),
    ],
)
def test_a_context_of_another_shape_outlasts_a_replay_too(sandbox, model, make, seats):
    @function_tool
    def book(context: RunContextWrapper) -> None:
        seats(context.context).append("1A")

    async def start():
        await run(Agent("clerk", tools=[book]), "Go.", context=(own := make()))
        return seats(own)

    model.script += [calls(("book", {})), "Done."]

    assert finished(sandbox, sandbox.run(running(start))) == ["1A"]


def test_replay_does_not_set_back_an_object_that_runs_share(sandbox, model):
    @function_tool
    def book(context: RunContextWrapper) -> None:
        context.context["cart"].seats.append("1A")

    shared = Cart()
    model.script += [calls(("book", {})), "Done."]
    work = sandbox.run(output_of(Agent("clerk", tools=[book]), context={"cart": shared}))
    shared.seats.append("2B")

    assert (finished(sandbox, work), shared.seats) == ("Done.", ["1A", "2B"])


def test_the_agents_own_changes_to_a_session_are_made_once(sandbox, model, tmp_path):
    async def start():
        session = SQLiteSession("chat", tmp_path / "chat.db")
        await session.clear_session()
        await run(Agent("clerk"), "One.", session=session)
        await session.pop_item()
        await session.add_items([{"role": "user", "content": "One."}])
        await run(Agent("clerk"), "Two.", session=session)

    model.script += ["First.", "Second."]
    finished(sandbox, sandbox.run(running(start)))

    assert [turn.text for turn in model.requests[1].messages] == ["One.", "One.", "Two."]
    assert len(asyncio.run(SQLiteSession("chat", tmp_path / "chat.db").get_items())) == 4


def test_a_session_is_handed_the_context_if_it_asks(sandbox, model):
    tenants = set()

    class PerTenant(SQLiteSession):
        async def get_items(self, limit=None, *, wrapper=None):
            tenants.add(wrapper and wrapper.context)
            return []

    model.script += ["Done."]
    finished(sandbox, sandbox.run(output_of(Agent("clerk"), context="acme", session=PerTenant("chat"))))

    assert tenants == {"acme"}


@pytest.mark.parametrize("kept", ["in a file", "in memory"])
def test_a_session_gets_each_turn_once(sandbox, model, tmp_path, kept):
    on_disk = SQLiteSession("chat", tmp_path / "chat.db")

    async def start():
        session = on_disk if kept == "in a file" else SQLiteSession("chat")
        await run(Agent("clerk"), "One.", session=session)
        sleep(1)
        return (await run(Agent("clerk"), "Two.", session=session)).final_output

    model.script += ["First.", "Second."]
    work = sandbox.run(running(start))
    sandbox.advance(2)

    assert finished(sandbox, work) == "Second."
    assert [turn.text for turn in model.requests[1].messages] == ["One.", "First.", "Two."]
    assert len(asyncio.run(on_disk.get_items())) == (4 if kept == "in a file" else 0)


def test_results_reach_the_model_as_the_sdk_words_them(sandbox, model):
    class Opaque:
        def __str__(self):
            return "Opaque."

    @function_tool
    def verdict() -> Verdict:
        return Verdict(bad=False)

    @function_tool
    def opaque():
        return Opaque()

    @function_tool
    def picture():
        return agents.ToolOutputImage(image_url="data:image/png;base64,AAAA")

    @tool(name="shop.count", read_only=True)
    def count(of: str) -> int:
        return len(of)

    async def echo(context, text):
        return text

    by_hand = agents.FunctionTool("echo", "Echoes.", {"type": "object", "properties": {}}, echo)
    model.add_model(provider="anthropic")
    named = [("verdict", {}), ("opaque", {}), ("shop_count", {"of": "abc"}), ("echo", {}), ("shop_count", {"to": 1})]
    model.script += [calls(*named, ("picture", {})), "Done."]
    work = sandbox.run(output_of(Agent("clerk", tools=[verdict, opaque, count, by_hand, picture])))

    assert finished(sandbox, work) == "Done."
    assert replies(model.requests[1])[:4] == ["bad=False", "Opaque.", "3", "{}"]
    assert "invalid" in replies(model.requests[1])[4] and "image/png" in str(model.requests[1].body)


@pytest.mark.parametrize("durable", [True, False])
def test_a_tool_may_run_an_agent_only_as_agent_code(sandbox, model, durable):
    Rule.objects.create(name="asking", tool="ask")

    @tool_options(durable=durable)
    @function_tool
    async def ask(question: str) -> str:
        return (await Runner.run(Agent("expert"), question)).final_output

    model.script += [calls(("ask", {"question": "Why?"})), "Because.", "Done."]
    work = sandbox.run(output_of(Agent("clerk", tools=[ask])))
    work.approve()

    if durable:
        assert len(model.requests) == 1 and "durable=False" in work.explanation
    else:
        assert (finished(sandbox, work), model.requests[2].last) == ("Done.", "Because.")


def test_the_model_is_told_when_a_tool_that_is_agent_code_fails(sandbox, model):
    @tool_options(durable=False)
    @function_tool(failure_error_function=lambda context, error: f"Sorry: {error}")
    async def ask() -> str:
        raise ValueError("Nobody is in.")

    model.script += [calls(("ask", {})), "Done."]

    assert finished(sandbox, sandbox.run(output_of(Agent("clerk", tools=[ask])))) == "Done."
    assert model.requests[1].last == "Sorry: Nobody is in."


def test_a_streamed_inner_agent_gets_its_whole_answer(sandbox, model):
    events = []
    inner = Agent("inner").as_tool("inner", "Knows.", on_stream=events.append)
    model.script += [calls(("inner", {"input": "Why?"})), "Because.", "Done."]

    assert finished(sandbox, sandbox.run(output_of(Agent("outer", tools=[inner])))) == "Done."
    assert model.requests[2].last == "Because." and events


@pytest.mark.parametrize("streamed", [True, False])
def test_the_runners_other_ways_to_start_wait_for_approval_too(sandbox, model, streamed):
    clerk = Agent("clerk", tools=[function_tool(lambda: "Paid.", name_override="pay", needs_approval=True)])

    async def stream():
        events = run_streamed(clerk, "Go.").stream_events()
        raw = [one.data async for one in events if one.type == "raw_response_event"]
        return "".join(one.delta for one in raw if one.type == "response.output_text.delta")

    model.script += [calls(("pay", {})), "Done."]
    work = sandbox.run(agent(name="work")(stream if streamed else lambda: run_sync(clerk, "Go.").final_output))
    work.approve()

    assert (work.result, model.requests[1].last) == ("Done.", "Paid.")


@function_tool
def look_up() -> str:
    return "Found."


@pytest.mark.parametrize(
    ("fields", "options", "words"),
    [
        ({"tools": [agents.WebSearchTool()]}, {}, "WebSearchTool"),
        ({"tools": [agents.LocalShellTool(print)]}, {}, "LocalShellTool"),
        ({"mcp_servers": [MCPServerStdio({"command": "true"})]}, {}, "McpServer"),
        ({"model_settings": agents.ModelSettings(extra_body={"tools": []})}, {}, "extra_body"),
        ({"model_settings": agents.ModelSettings(timeout=30)}, {}, "asyncio.timeout"),
        ({"tools": agents.tool_namespace(name="crm", description="A CRM.", tools=[look_up])}, {}, "crm.look_up"),
        ({}, {"previous_response_id": "resp_1"}, "previous_response_id"),
    ],
)
def test_what_cannot_be_recorded_blocks_even_where_the_sdk_would_catch_it(sandbox, model, fields, options, words):
    inner = Agent("inner", **fields).as_tool("inner", "Knows.", **options)
    model.script += [calls(("inner", {"input": "Why?"}))]
    work = sandbox.run(output_of(Agent("outer", tools=[inner])))

    assert (work.status, len(model.requests)) == ("blocked", 1) and words in work.explanation
    assert f"{__file__}, line" in work.explanation


def test_the_sdk_traces_nothing_of_a_run(sandbox, model):
    seen = []
    hooks = dict.fromkeys(agents.TracingProcessor.__abstractmethods__, lambda self, *traced: seen.extend(traced))
    agents.set_trace_processors([type("Keeping", (agents.TracingProcessor,), hooks)()])
    agents.set_tracing_disabled(False)
    try:
        model.script += ["Done."]
        assert (finished(sandbox, sandbox.run(output_of(Agent("clerk")))), seen) == ("Done.", [])
        with agents.trace("outside"):
            assert seen
    finally:
        agents.set_tracing_disabled(True)
        agents.set_trace_processors([])


def test_outside_a_run_it_is_the_sdks_own_runner():
    from agents.testing import ScriptedModel, assistant_message

    clerk = Agent("clerk", model=ScriptedModel([[assistant_message("Own.")]]))

    assert asyncio.run(run(clerk, "Go.")).final_output == "Own."
