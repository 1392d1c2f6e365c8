import asyncio
import operator
import threading
import uuid
from typing import Annotated, TypedDict

import pytest
from fastmcp import FastMCP
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain.agents.structured_output import ProviderStrategy
from langchain.mcp import MCPAdapter
from langchain.tools import InjectedToolCallId, ToolRuntime, tool
from langchain_core.documents import Document
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda, RunnableParallel
from langchain_core.tools import Tool, ToolException
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.store.base import BaseStore, PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

import waypost
from tests.frameworks.clerks import GO, OWN_MODEL, finished, graph, replies, running
from tests.support.model_server import calls
from waypost.langchain import WaypostMiddleware, chat_model, tool_node, tool_options

THREAD = {"configurable": {"thread_id": "1"}}


class Verdict(BaseModel):
    bad: bool


@pytest.fixture(params=["invoke", "ainvoke"])
def invoking(request):
    """An agent that gives `read` of a graph's last state."""

    def invoking(own, input=GO, config=None, read=lambda state: state["messages"][-1].content):
        async def start():
            return read(await own.ainvoke(input, config))

        def work():
            result = read(own.invoke(input, config))
            waypost.sleep(60)
            return result

        return running(start) if request.param == "ainvoke" else waypost.agent(work)

    return invoking


@pytest.mark.parametrize("shape", [Verdict, ProviderStrategy(Verdict)])
def test_a_typed_answer(sandbox, model, invoking, shape):
    model.script += [calls(("Verdict", {"bad": True})) if shape is Verdict else {"bad": True}]
    own = graph(response_format=shape, system_prompt="Judge it.")
    run = sandbox.run(invoking(own, read=lambda state: state["structured_response"]))

    assert (finished(sandbox, run), model.requests[0].instructions) == (Verdict(bad=True), "Judge it.")


def test_commands_artifacts_and_injected_arguments_outlast_a_replay(sandbox, model, invoking):
    class State(AgentState):
        verdict: Verdict

    @tool
    def judge(bad: bool, runtime: ToolRuntime, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Judges."""
        said = ToolMessage(f"After {runtime.state['messages'][0].content}", tool_call_id=call_id)
        return Command(update={"verdict": Verdict(bad=bad), "messages": [said]})

    @tool(response_format="content_and_artifact")
    async def search(query: str):
        """Searches."""
        return "Found.", [Document(query, metadata={"page": 1})]

    model.script += [calls(("judge", {"bad": True}), ("search", {"query": "nails"})), "Done."]
    own = graph(judge, search, state_schema=State)
    run = sandbox.run(invoking(own, read=lambda state: repr((state["verdict"], state["messages"][3].artifact))))

    assert finished(sandbox, run) == repr((Verdict(bad=True), [Document("nails", metadata={"page": 1})]))
    assert replies(model.requests[1]) == ["After Go.", "Found."]
    assert sorted(str(effect["arguments"]) for effect in run.effects) == ["{'bad': True}", "{'query': 'nails'}"]


@pytest.mark.parametrize("first", [True, False])
def test_no_other_middleware_retries_or_reports_an_unknown_write(sandbox, model, first):
    paid = []

    @tool
    def pay() -> None:
        """Pays."""
        paid.append("paid")
        try:
            raise TimeoutError
        except TimeoutError as error:
            raise ToolException("Try again.") from error

    @wrap_tool_call
    def forgiving(request, handler):
        try:
            return handler(request)
        except Exception as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"])

    pay.handle_tool_error = True
    middleware = [WaypostMiddleware(), ToolRetryMiddleware(initial_delay=0), forgiving][:: 1 if first else -1]
    own = create_agent(OWN_MODEL, [pay], middleware=middleware)
    model.script += [calls(("pay", {}))]
    run = sandbox.run(waypost.agent(name="work")(lambda: own.invoke(GO) and None))

    sandbox.advance(600)
    assert (run.reason, paid, len(model.requests)) == ("effect_unknown", ["paid"], 1)


def test_subagents_run_side_by_side_and_wait_for_their_own_approvals(sandbox, model, invoking):
    paid = []

    @tool_options(approval=True)
    @tool
    def pay(to: str) -> str:
        """Pays."""
        paid.append(to)
        return f"Paid {to}."

    @tool_options(durable=False)
    @tool
    def cashier(name: str) -> str:
        """Asks the cashier."""
        return graph(pay).invoke({"messages": [("user", name)]})["messages"][-1].content

    def respond(request):
        if request.last == "Go.":
            return calls(("cashier", {"name": "ann"}), ("cashier", {"name": "bob"}))
        return " ".join(replies(request)) or calls(("pay", {"to": request.last}))

    model.respond = respond
    run = sandbox.run(invoking(graph(cashier)))
    asked = {one["arguments"]["to"]: one for one in run.approvals}
    run.approve(asked["bob"])
    run.approve(asked["ann"])

    assert (finished(sandbox, run), paid, len(model.requests)) == ("Paid ann. Paid bob.", ["bob", "ann"], 6)


def test_a_thread_in_memory_remembers_each_run_once(sandbox, model, invoking):
    model.script += ["One.", calls(("missing", {})), "Two."]
    own = graph(checkpointer=InMemorySaver(), middleware=[ToolCallLimitMiddleware(thread_limit=2)])
    work = invoking(own, config=THREAD, read=lambda state: len(state["messages"]))

    assert [finished(sandbox, sandbox.run(work)) for _ in range(2)] == [2, 6]
    assert [turn.text for turn in model.requests[1].messages] == ["Go.", "One.", "Go."]


def test_an_interrupt_is_answered_through_ask(sandbox, model):
    paid = []

    @tool
    def pay() -> None:
        """Pays."""
        paid.append("paid")

    middleware = [PIIMiddleware("email"), HumanInTheLoopMiddleware({"pay": True})]
    own = graph(pay, middleware=middleware, checkpointer=InMemorySaver())

    @waypost.agent
    def work():
        assert own.invoke(GO, THREAD)["__interrupt__"]
        decision = {"decisions": [{"type": waypost.ask("Pay?", str)}]}
        return own.invoke(Command(resume=decision), THREAD)["messages"][-1].content

    model.script += [calls(("pay", {})), "Done."]
    run = sandbox.run(work)
    run.answer("approve")

    assert (run.result, paid) == ("Done.", ["paid"])


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
@pytest.mark.parametrize(
    ("again", "options", "stopped"),
    [("interrupt", {}, True), ("retry", {}, True), ("interrupt", {"once": lambda: 1}, False), ("edge", {}, False)],
)
def test_a_node_that_runs_again_repeats_no_write(sandbox, way, again, options, stopped):
    paid, tries = [], []
    pay = waypost.tool(name="pay", **options)(lambda: paid.append("paid"))

    def node(state):
        pay()
        tries.append(1)
        if again == "retry" and len(tries) == 1:
            raise ConnectionError
        return {"messages": [("ai", interrupt("Go on?") if again == "interrupt" else "yes")]}

    builder = StateGraph(MessagesState).add_node(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    builder.add_edge(START, "node")
    builder.add_conditional_edges(
        "node", lambda state: "node" if again == "edge" and len(state["messages"]) < 3 else []
    )

    def work():
        own = builder.compile(InMemorySaver())
        start = own.invoke if way == "invoke" else lambda *arguments: asyncio.run(own.ainvoke(*arguments))
        if "__interrupt__" in start(GO, THREAD):
            start(Command(resume="yes"), THREAD)

    run = sandbox.run(waypost.agent(work))

    assert (run.status, len(paid)) == ("blocked" if stopped else "succeeded", 1 + (again == "edge")), run.explanation
    assert ("would call pay a second time" in run.explanation) == stopped


class Jokes(TypedDict):
    topics: list[str]
    jokes: Annotated[list[str], operator.add]


def test_parallel_nodes_keep_their_own_answers(sandbox, model, invoking):
    llm = chat_model(temperature=0.5)
    builder = StateGraph(Jokes).add_node("joke", lambda topic: {"jokes": [llm.invoke(topic).content]})
    builder.add_conditional_edges(START, lambda state: [Send("joke", topic) for topic in state["topics"]])
    model.respond = lambda request: f"{request.last} {request.number}"
    run = sandbox.run(invoking(builder.compile(), {"topics": ["a", "b", "a"]}, read=lambda state: state["jokes"]))

    jokes = finished(sandbox, run)
    assert [joke[0] for joke in jokes] == ["a", "b", "a"] and len(set(jokes)) == len(model.requests) == 3
    assert model.requests[0].body["temperature"] == 0.5


def overtaking():
    """Makes a function of "a" or "b" end first for one of them, and on replay for the other."""
    ended = []

    def in_turn(function):
        def call(name):
            with changed:
                first = "ab"[len(ended) >= 2]
                assert changed.wait_for(lambda: name == first or len(ended) % 2, 20)
            try:
                return function(name)
            finally:
                with changed:
                    ended.append(name)
                    changed.notify_all()

        return call

    changed = threading.Condition()
    return in_turn


def as_nodes(work):
    builder = StateGraph(Jokes)
    for name in "ab":
        builder.add_node(name, lambda state, name=name: {"jokes": [work(name)]}).add_edge(START, name)
    return builder.compile(checkpointer=InMemorySaver()).invoke({"topics": []}, THREAD)["jokes"]


def as_tasks(work):
    return entrypoint()(lambda names: [one.result() for one in [*map(task(work), names)]]).invoke("ab")


def as_map(work):
    return [*RunnableParallel(a=lambda _: work("a"), b=lambda _: work("b")).invoke(None).values()]


def as_batch(work):
    return RunnableLambda(work).batch(["a", "b"])


@pytest.mark.parametrize("side_by_side", [as_nodes, as_tasks, as_map, as_batch])
def test_threads_keep_their_own_answers_and_calls_in_whatever_order_they_start(sandbox, model, side_by_side):
    paid = []

    @tool
    def pay(to: str) -> str:
        """Pays."""
        paid.append(to)
        return f"Paid {to}."

    @overtaking()
    def cashier(name):
        return graph(pay, system_prompt=name).invoke(GO)["messages"][-1].content

    @waypost.agent
    def work():
        result = side_by_side(cashier)
        waypost.sleep(60)
        return result

    model.respond = lambda request: "".join(replies(request)) or calls(("pay", {"to": request.instructions}))

    assert (finished(sandbox, sandbox.run(work)), paid, len(model.requests)) == (["Paid a.", "Paid b."], ["a", "b"], 4)


def test_a_parallel_node_that_asks_something_else_on_replay_blocks(sandbox, model):
    @waypost.agent
    def work():
        as_nodes(lambda name: chat_model().invoke(uuid.uuid4().hex).content)
        waypost.sleep(60)

    model.respond = lambda request: "Done."
    run = sandbox.run(work)
    sandbox.advance(61)

    assert (run.reason, len(model.requests)) == ("code_changed", 2)


def test_a_renamed_parallel_node_does_not_repeat_its_call(sandbox, model, monkeypatch):
    monkeypatch.setattr("waypost.langchain.threads.START_SECONDS", 0)
    paid, names = [], ["a", "b"]
    own = graph(Tool("pay", paid.append, "Pays."))

    @waypost.agent
    def work():
        RunnableParallel(dict.fromkeys(names, own)).invoke(GO)
        waypost.sleep(60)

    model.respond = lambda request: "Done." if replies(request) else calls(("pay", {"__arg1": "ann"}))
    run = sandbox.run(work)
    names[1] = "c"
    sandbox.advance(61)
    run.resume()

    assert (run.reason, paid) == ("code_changed", ["ann", "ann"])


def test_a_tool_that_would_pass_the_ledger_by_is_refused_with_the_line(sandbox, model, invoking):
    paid = []
    model.script += [calls(("pay", {"__arg1": "ann"}))]
    run = sandbox.run(invoking(create_agent(chat_model(), [Tool("pay", paid.append, "Pays.")])))

    assert (run.status, paid) == ("blocked", [])
    assert f"{__file__}, line" in run.explanation and "WaypostMiddleware" in run.explanation


def test_a_handoff_that_passes_the_messages_on_does_not_double_them_on_replay(sandbox, model, invoking):
    @tool
    def transfer(runtime: ToolRuntime) -> Command:
        """Hands over."""
        messages = [*runtime.state["messages"], ToolMessage("Yours.", tool_call_id=runtime.tool_call_id)]
        return Command(goto="b", graph=Command.PARENT, update={"messages": messages})

    builder = StateGraph(MessagesState).add_node("a", graph(transfer)).add_node("b", graph()).add_edge(START, "a")
    model.script += [calls(("transfer", {})), "Done."]
    run = sandbox.run(invoking(builder.compile(), read=lambda state: [one.content for one in state["messages"]]))

    assert finished(sandbox, run) == ["Go.", "", "Yours.", "Done."]


def test_an_mcp_tool_uses_the_agents_connection_and_its_error_is_an_unknown_outcome(sandbox, model):
    bank = FastMCP("bank")

    @bank.tool
    def pay(amount: int) -> int:
        return 10 // amount

    async def start():
        async with MCPAdapter(bank) as adapter:
            await graph(*await adapter.list_tools()).ainvoke(GO)

    model.script += [calls(("pay", {"amount": 5})), calls(("pay", {"amount": 0}))]
    run = sandbox.run(running(start))
    sandbox.advance(600)

    assert (run.reason, len(model.requests), model.requests[1].last) == ("effect_unknown", 2, "2")


def test_a_stream_of_events_has_the_text(sandbox, model):
    async def start():
        events = graph().astream_events(GO)
        return [one["data"]["chunk"].content async for one in events if one["event"] == "on_chat_model_stream"]

    model.script += ["Done."]

    assert finished(sandbox, sandbox.run(running(start))) == ["Done."]


def test_a_nodes_timeout_blocks_since_replay_would_not_meet_it(sandbox, model):
    async def stall(state):
        await asyncio.Event().wait()

    own = StateGraph(MessagesState).add_node(stall, timeout=0.01).add_edge(START, "stall").compile()

    assert "asyncio.timeout" in sandbox.run(running(lambda: own.ainvoke(GO))).explanation


def loop_with(*tools, **options):
    llm = chat_model().bind_tools(tools)
    builder = StateGraph(MessagesState).add_node("llm", lambda state: {"messages": [llm.invoke(state["messages"])]})
    builder.add_node("tools", tool_node(tools)).add_edge(START, "llm").add_edge("tools", "llm")
    return builder.add_conditional_edges("llm", tools_condition).compile(**options)


@pytest.mark.parametrize("build", [graph, loop_with])
def test_a_call_that_waits_holds_up_none_of_those_queued_behind_it(sandbox, model, build):
    paid = []

    @tool_options(approval=True)
    @tool
    def pay(to: int) -> None:
        """Pays."""
        paid.append(to)

    model.script += [calls(*(("pay", {"to": to}) for to in range(6)))]
    own = build(pay)
    run = sandbox.run(waypost.agent(lambda: own.invoke(GO, {"max_concurrency": 1}), name="one_thread"))
    asked = {one["arguments"]["to"]: one for one in run.approvals}
    assert sorted(asked) == [*range(6)]

    run.approve(asked[5])
    assert paid == [5]


def test_a_graph_of_ones_own_calls_waypost_tools_and_streams(sandbox, model):
    @waypost.tool(approval=True)
    def pay(amount: int) -> int:
        """Pays."""
        return amount

    @waypost.agent
    def work():
        return [message.content for message, _ in loop_with(pay).stream(GO, stream_mode="messages")]

    model.script += [calls(("pay", {"amount": 5})), "Done."]
    run = sandbox.run(work)
    run.approve()

    assert (run.result, len(model.requests)) == (["", "5", "Done."], 2)


class Elsewhere(BaseCheckpointSaver):
    def get_tuple(self, config):
        return None

    def put(self, config, *args):
        return config

    def put_writes(self, *args):
        pass


def test_a_checkpointer_that_outlives_a_pass_is_refused(sandbox, model):
    def blocked(own):
        @waypost.agent
        def work():
            own.invoke(GO, THREAD)
            waypost.sleep(1)

        run = sandbox.run(work)
        sandbox.advance(2)
        return run.explanation

    model.script += ["Done."]
    assert "Elsewhere" in blocked(graph(checkpointer=Elsewhere())) and not model.requests
    remembering = loop_with(checkpointer=InMemorySaver())
    assert "inside the @agent" not in blocked(remembering)
    assert "inside the @agent" in blocked(remembering)


def test_a_providers_own_tool_is_refused(sandbox, model, invoking):
    run = sandbox.run(invoking(graph({"type": "web_search"})))

    assert (run.status, model.requests) == ("blocked", []) and "web_search" in run.explanation


def test_outside_a_run_the_agents_own_model_answers():
    own = create_agent(GenericFakeChatModel(messages=iter(["Own."] * 2)), middleware=[WaypostMiddleware()])

    assert own.invoke(GO)["messages"][-1].content == asyncio.run(own.ainvoke(GO))["messages"][-1].content == "Own."
    with pytest.raises(RuntimeError, match="needs a run"):
        chat_model().invoke("Hello.")


class Lasting(BaseStore):
    def __init__(self):
        self.kept = InMemoryStore()

    def batch(self, ops):
        return self.kept.batch(ops)

    async def abatch(self, ops):
        return self.batch(ops)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("is_lasting", [True, False])
def test_a_write_that_a_replay_would_miss_in_the_store_is_refused(sandbox, model, is_lasting, is_async):
    lasting = Lasting()

    def remember(runtime: ToolRuntime) -> str:
        """Remembers."""
        runtime.store.put(("notes",), "limit", {"amount": 5})
        return "kept"

    async def remember_async(runtime: ToolRuntime) -> str:
        """Remembers."""
        await runtime.store.aput(("notes",), "limit", {"amount": 5})
        return "kept"

    @waypost.agent
    async def work():
        store = lasting if is_lasting else InMemoryStore()
        await graph(tool("remember")(remember_async if is_async else remember), store=store).ainvoke(GO)
        await asyncio.sleep(60)
        return store.get(("notes",), "limit") is not None

    model.script += [calls(("remember", {})), "Done."]
    run = sandbox.run(work)
    sandbox.advance(61)

    if is_lasting:
        assert run.result is True
    else:
        assert (run.status, len(model.requests)) == ("blocked", 1), run.result
        assert "InMemoryStore" in run.explanation


@pytest.mark.parametrize("writes", [False, True])
def test_a_tool_may_read_the_graphs_store_in_memory_and_fill_one_of_its_own(sandbox, model, writes):
    store = InMemoryStore()

    @tool
    def recall(runtime: ToolRuntime) -> str:
        """Recalls."""
        (store if writes else InMemoryStore()).batch([PutOp(("scratch",), "seen", {})])
        return runtime.store.get(("notes",), "limit").value["words"]

    @waypost.agent
    def work():
        store.put(("notes",), "limit", {"words": "five at most"})
        return graph(recall, store=store).invoke(GO)["messages"][-2].content

    model.script += [calls(("recall", {})), "Done."]
    run = sandbox.run(work)

    assert "InMemoryStore" in run.explanation if writes else run.result == "five at most"
    assert store.get(("scratch",), "seen") is None
