"""pydantic-ai tells the model to try again after many failures. After a write, that would repeat it on a guess."""

import asyncio
import sys
import time

import pytest
from pydantic import TypeAdapter
from pydantic_ai import ModelRetry, Tool
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, FunctionToolset, ToolsetTool

from tests.own_agent.clerks import clerk, dynamic, running
from tests.support.model_server import calls
from waypost.connectors import Http

TWICE = [calls(("pay", {"amount": 5})), calls(("pay", {"amount": 5})), "Done."]
OFFERS = {
    "Tool(timeout=)": lambda pay: clerk(Tool(pay, timeout=0.2)),
    "Agent(tool_timeout=)": lambda pay: clerk(pay, tool_timeout=0.2),
    "dynamic": lambda pay: clerk(toolsets=[dynamic(Tool(pay, timeout=0.2))]),
    "dynamic, once a run": lambda pay: clerk(toolsets=[dynamic(Tool(pay, timeout=0.2), per_run_step=False)]),
}


async def hangs():
    await asyncio.sleep(30)


async def times_out():
    raise TimeoutError("read timed out")


async def cannot_read_the_answer():
    TypeAdapter(int).validate_python("<html>")


async def asks_for_a_retry_after_a_reset():
    try:
        raise ConnectionResetError
    except OSError:
        raise ModelRetry("Try again.") from None


@pytest.mark.parametrize("offer", ["Tool(timeout=)", "dynamic"])
@pytest.mark.parametrize("trouble", [times_out, cannot_read_the_answer, asks_for_a_retry_after_a_reset])
def test_a_write_that_loses_its_answer_is_unknown(sandbox, model, offer, trouble):
    paid = []

    async def pay(amount: int) -> None:
        paid.append(amount)
        await trouble()

    model.script += TWICE
    run = sandbox.run(running(OFFERS[offer](pay)))
    sandbox.advance(600)
    assert (run.reason, paid, len(model.requests)) == ("effect_unknown", [5], 1)


@pytest.mark.parametrize("offer", OFFERS)
def test_a_write_that_pydantic_ai_times_out_is_unknown(sandbox, model, offer):
    paid = []

    async def pay(amount: int) -> None:
        paid.append(amount)
        await hangs()

    model.script += TWICE
    run = sandbox.run(running(OFFERS[offer](pay)))
    sandbox.advance(600)
    assert (run.reason, paid) == ("effect_unknown", [5])


def test_a_thread_that_timed_out_cannot_send_after_its_attempt_has_ended(sandbox, model):
    paid = []

    def pay(amount: int) -> None:
        time.sleep(1)
        paid.append(amount)

    model.script += TWICE
    run = sandbox.run(running(clerk(Tool(pay, timeout=0.2))))
    assert (run.effects[0]["status"], paid) == ("unknown", [5])


def test_the_model_is_told_of_a_read_that_timed_out(sandbox, model):
    model.script += [calls(("hangs", {})), "Done."]
    run = sandbox.run(running(clerk(Tool(hangs, timeout=0.05, metadata={"waypost": {"read_only": True}}))))
    assert run.result == "Done." and "Timed out" in model.requests[1].last


@pytest.mark.parametrize("offer", ["Tool(timeout=)", "dynamic"])
@pytest.mark.parametrize("refusal", [ModelRetry, ToolFailed])
def test_the_model_is_told_of_invalid_arguments_and_of_the_tools_own_refusal(sandbox, model, offer, refusal):
    async def pay(amount: int) -> None:
        raise refusal("Too much.")

    model.script += [calls(("pay", {"amount": "lots"})), calls(("pay", {"amount": 5})), "Done."]
    tool = Tool(pay, max_retries=3)
    run = sandbox.run(running(clerk(toolsets=[dynamic(tool)]) if offer == "dynamic" else clerk(tool)))
    assert run.result == "Done."
    assert "integer" in model.requests[1].last and "Too much." in model.requests[2].last


class Remote(AbstractToolset):
    """Fails as an MCPToolset does, with no server to start."""

    id = "remote"

    async def get_tools(self, ctx):
        found = (await FunctionToolset([Tool(hangs, name="pay")]).get_tools(ctx))["pay"]
        return {
            "pay": ToolsetTool(
                toolset=self, tool_def=found.tool_def, max_retries=1, args_validator=found.args_validator
            )
        }

    async def call_tool(self, name, tool_args, ctx, tool):
        raise ModelRetry("Connection closed")


def test_a_retry_that_a_remote_tool_asks_for_is_unknown(sandbox, model):
    model.script += [calls(("pay", {})), "Done."]
    run = sandbox.run(running(clerk(toolsets=[DynamicToolset(lambda ctx: Remote(), id="remote")])))
    sandbox.advance(600)
    assert run.reason == "effect_unknown"


BANK = """
import asyncio, os, sys
from mcp.server import MCPServer

bank = MCPServer("bank")

@bank.tool()
async def pay(amount: int) -> str:
    with open(sys.argv[1], "a") as ledger:
        ledger.write(str(amount))
    match sys.argv[2]:
        case "hangs": await asyncio.sleep(90)
        case "dies": os._exit(1)
        case "fails": raise RuntimeError("No receipt.")
    return "paid"

bank.run()
"""


@pytest.mark.slow
@pytest.mark.parametrize("server", ["hangs", "dies", "fails", "answers"])
def test_an_mcp_write_with_no_result_is_unknown(sandbox, model, tmp_path, server):
    from fastmcp.client import transports
    from pydantic_ai.mcp import MCPToolset

    ledger = tmp_path / "ledger"
    launch = transports.StdioTransport(sys.executable, ["-c", BANK, str(ledger), server], keep_alive=False)
    model.script += TWICE[server == "answers" :]
    # Both timeouts cover the server's start, which takes many seconds on a busy machine.
    bank = MCPToolset(launch, id="bank", init_timeout=60, read_timeout=25 if server == "hangs" else 60)
    run = sandbox.run(running(clerk(toolsets=[bank])))
    assert ledger.read_text() == "5"
    assert [effect["status"] for effect in run.effects] == ["done" if server == "answers" else "unknown"]


def test_model_retry_does_not_hide_the_connectors_own_unknown_outcome(sandbox, web, model):
    api = Http(web.url)

    def refund() -> str:
        try:
            return api.post("refunds", json={}).json()["id"]
        except Exception as error:
            raise ModelRetry(str(error)) from error

    model.script += [calls(("refund", {})), calls(("refund", {})), "Done."]
    web.script += [504]
    run = sandbox.run(running(clerk(refund)))
    assert (len(web.seen), run.effects[0]["status"]) == (1, "unknown")
