"""What runs around an Agent's tools is agent code: its writes are stopped, and nothing else is."""

import asyncio
import contextvars
import socket
import threading
from contextlib import suppress

import httpx
import pytest
import requests
import uvicorn
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.db import connection
from pydantic_ai import Agent, RunContext, Tool
from pydantic_ai.capabilities import Hooks, ProcessHistory
from pydantic_ai.toolsets import DynamicToolset

from tests.own_agent.clerks import clerk, running
from tests.support.launch import eventually
from tests.support.model_server import calls
from waypost import agent, sleep, tool
from waypost.pydantic_ai import WaypostDurability


def look() -> str:
    return "seen"


def function(kind, act, result=lambda given: None):
    """pydantic-ai runs a plain function in a thread, and a coroutine on its loop."""

    def in_thread(ctx: RunContext, *given, **_):
        act()
        return result(given)

    async def on_loop(ctx: RunContext, *given, **_):
        await act()
        return result(given)

    return on_loop if kind == "async" else in_thread


def not_durable(kind, act):
    """pydantic-ai itself refuses such a tool unless it is async."""

    async def look():
        await (act() if kind == "async" else asyncio.to_thread(act))

    return clerk(Tool(look, durable=False))


def with_validator(kind, act):
    own = clerk(look)
    own.output_validator(function(kind, act, lambda given: given[0]))
    return own


def with_instructions(kind, act):
    def in_thread() -> None:
        act()

    async def on_loop() -> None:
        await act()

    return clerk(look, instructions=on_loop if kind == "async" else in_thread)


PLACES = {
    "durable=False": not_durable,
    "instructions": with_instructions,
    "output validator": with_validator,
    "hook": lambda *made: clerk(look, capabilities=[Hooks(before_run=function(*made))]),
    "tool hook": lambda *made: clerk(look, capabilities=[Hooks(after_tool_execute=function(*made))]),
    "history": lambda *made: clerk(look, capabilities=[ProcessHistory(function(*made, lambda given: given[0]))]),
    "prepare": lambda *made: clerk(Tool(look, prepare=function(*made, lambda given: given[0]))),
}


@pytest.fixture
def scripted(model):
    model.respond = lambda request: "Done." if request.messages[-1].role == "tool" else calls(("look", {}))
    return model


def posting(kind, url):
    def in_thread():
        with suppress(Exception):
            requests.post(url, timeout=60)

    async def on_loop():
        with suppress(Exception):
            async with httpx.AsyncClient(verify=False, timeout=60) as client:
                await client.post(url)

    return on_loop if kind == "async" else in_thread


@pytest.mark.parametrize("kind", ["async", "sync"])
@pytest.mark.parametrize("place", PLACES)
def test_a_post_is_stopped_before_it_goes_out(sandbox, scripted, web, place, kind):
    run = sandbox.run(running(PLACES[place](kind, posting(kind, web.url))), observe=kind == "sync")
    assert (run.status, web.seen) == ("blocked", [])
    assert f"{__file__}, line" in run.explanation and "sends a POST" in run.explanation


@pytest.mark.parametrize("kind", ["async", "sync"])
@pytest.mark.parametrize("place", ["durable=False", "hook"])
def test_a_row_is_not_saved(sandbox, scripted, place, kind):
    def save():
        try:
            Group.objects.create(name="saved")
        finally:
            connection.in_atomic_block or connection.close()

    act = save if kind == "sync" else lambda: asyncio.to_thread(save)
    run = sandbox.run(running(PLACES[place](kind, act)))
    assert "writes to the database" in run.explanation and not Group.objects.filter(name="saved").exists()


@pytest.mark.parametrize("kind", ["async", "sync"])
@pytest.mark.parametrize("place", ["durable=False", "hook"])
def test_a_waypost_tool_that_is_called_directly_is_journaled_or_blocks(sandbox, scripted, place, kind):
    paid = []

    @tool
    def pay() -> None:
        paid.append(1)

    def in_thread():
        with suppress(BaseException):
            pay()

    async def on_loop():
        in_thread()

    run = sandbox.run(running(PLACES[place](kind, on_loop if kind == "async" else in_thread)))
    if (place, kind) == ("hook", "sync"):
        assert (run.status, paid) == ("blocked", []) and "in a thread of its own" in run.explanation
    else:
        assert (run.status, paid) == ("succeeded", [1]) and "pay" in [effect["tool"] for effect in run.effects]


def test_a_model_that_no_budget_sees_is_not_asked_from_a_hook(sandbox, scripted):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    other = Agent(OpenAIChatModel("m", provider=OpenAIProvider(scripted.base_url(), "no-key")))
    run = sandbox.run(running(PLACES["hook"]("async", lambda: other.run("Sum up."))))
    assert (run.status, scripted.requests) == ("blocked", []) and "sends a POST" in run.explanation


def test_an_arguments_validator_writes_once_and_not_in_observe_mode(sandbox, scripted, web):
    own = clerk(Tool(look, args_validator=function("async", posting("async", web.url))))

    @agent
    def work():
        own.run_sync("Go.")
        sleep(1)

    assert (sandbox.run(work, observe=True).status, web.seen) == ("blocked", [])
    run = sandbox.run(work)
    sandbox.advance(2)
    assert (run.status, len(web.seen)) == ("succeeded", 1)


@pytest.mark.parametrize("kind", ["async", "sync"])
@pytest.mark.parametrize("place", ["durable=False", "instructions", "output validator", "history"])
def test_a_read_raises_no_alarm(sandbox, scripted, web, place, kind):
    def read():
        requests.get(web.url, timeout=60)

    run = sandbox.run(running(PLACES[place](kind, read if kind == "sync" else lambda: asyncio.to_thread(read))))
    assert run.result == "Done." and web.seen


def streamed(own):
    with own.run_stream_sync("Go.") as result:
        return result.get_output()


STARTS = {
    "run_sync": lambda own: own.run_sync("Go.").output,
    "asyncio.run": lambda own: asyncio.run(own.run("Go.")).output,
    "async_to_sync": lambda own: async_to_sync(own.run)("Go.").output,
    "run_stream_sync": streamed,
}


@pytest.mark.parametrize("kind", ["async", "sync"])
@pytest.mark.parametrize("start", STARTS)
def test_a_tool_writes_once_however_the_agent_is_started(sandbox, scripted, web, start, kind):
    own = clerk(Tool(posting(kind, web.url), name="look"))

    @agent
    def work():
        output = STARTS[start](own)
        sleep(1)
        return output

    run = sandbox.run(work)
    sandbox.advance(2)
    assert (run.result, len(web.seen), len(scripted.requests)) == ("Done.", 1, 2)


def test_an_agent_delegates_from_a_tool_that_is_not_durable(sandbox, model, web):
    helper = Agent(
        name="helper", tools=[Tool(posting("sync", web.url), name="send")], capabilities=[WaypostDurability()]
    )
    model.script += [calls(("look", {})), calls(("send", {})), "Sent.", "Done."]
    run = sandbox.run(running(not_durable("async", lambda: helper.run("Send it."))))
    assert (run.result, len(web.seen)) == ("Done.", 1)


def test_a_waypost_tool_sees_the_agents_context_variables(sandbox, scripted):
    customer = contextvars.ContextVar("customer", default="nobody")
    own = clerk(Tool(tool(name="look", read_only=True)(lambda: customer.get()), name="look"))

    @agent
    def work():
        customer.set("Acme")
        own.run_sync("Go.")

    sandbox.run(work)
    assert scripted.requests[1].last == "Acme"


@pytest.fixture
def mcp_url():
    from mcp.server import MCPServer

    desk = MCPServer("desk")
    desk.tool()(look)
    server = uvicorn.Server(uvicorn.Config(desk.streamable_http_app(), log_config=None, log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        (thread := threading.Thread(target=server.run, args=([listening.dup()],), daemon=True)).start()
        eventually(lambda: server.started)
        yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        server.should_exit = True
        thread.join(30)


@pytest.mark.parametrize("observe", [False, True])
@pytest.mark.parametrize("offer", ["static", "dynamic", "dynamic, once a run"])
def test_listing_an_mcp_servers_tools_is_no_write(sandbox, scripted, mcp_url, offer, observe):
    from pydantic_ai.mcp import MCPToolset

    def desk(ctx=None):
        return MCPToolset(mcp_url, id="desk", init_timeout=60, include_instructions=True)

    offered = desk() if offer == "static" else DynamicToolset(desk, id="desk", per_run_step=offer == "dynamic")
    run = sandbox.run(running(clerk(toolsets=[offered])), observe=observe)
    assert (run.result, [effect["tool"] for effect in run.effects]) == ("Done.", ["look"])
