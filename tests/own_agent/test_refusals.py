"""What would act outside without passing through the ledger blocks the run, and says what to do."""

import pytest
from pydantic_ai import NativeOutput, PromptedOutput, RunContext, TextOutput, Tool, ToolOutput
from pydantic_ai.capabilities import LocalWorkspace, NativeTool
from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.test import TestModel as OfflineModel
from pydantic_ai.native_tools import CodeExecutionTool, MCPServerTool, WebSearchTool
from pydantic_ai.output import Choice, Choices

from tests.own_agent.clerks import clerk, running
from tests.support.model_server import calls
from waypost import agent
from waypost.approvals.models import Rule
from waypost.pydantic_ai.refusals import refuse_providers_actions

paid = []


def pay(account: str = "") -> str:
    paid.append(account)
    return "paid"


OUTPUTS = {
    "function": pay,
    "beside text": [str, ToolOutput(pay)],
    "text": TextOutput(pay),
    "native union": NativeOutput([int, pay]),
    "prompted": PromptedOutput(pay),
}


@pytest.mark.parametrize("output", OUTPUTS)
def test_an_output_function_is_refused_before_it_is_called(sandbox, model, output):
    paid.clear()
    union = {"result": {"kind": "pay", "data": {"account": "A"}}}
    model.script += [{"text": "A", "native union": union}.get(output, {"account": "A"})]
    run = sandbox.run(running(clerk(), output_type=OUTPUTS[output]))
    assert (run.status, paid) == ("blocked", []) and "output function" in run.explanation


def test_an_output_function_is_refused_when_the_history_already_calls_it(sandbox, model):
    history = [ModelRequest.user_text_prompt("Go."), ModelResponse([ToolCallPart("final_result", {"account": "A"})])]

    @agent
    def work():
        return clerk(output_type=pay).run_sync(message_history=history).output

    assert "output function pay" in sandbox.run(work).explanation


def test_the_guard_stops_a_write_in_the_action_of_a_choice(sandbox, model, tmp_path):
    choices = Choices({"pay": Choice(value=lambda: (tmp_path / "paid").touch()), "wait": "Do nothing."})
    model.script += [{"response": "pay"}]
    run = sandbox.run(running(clerk(), output_type=choices))
    assert (run.status, list(tmp_path.iterdir())) == ("blocked", []) and f"{__file__}, line" in run.explanation


def test_outside_a_run_an_output_function_is_called():
    assert clerk(model=OfflineModel(), output_type=pay).run_sync("Go.").output == "paid"


@pytest.mark.parametrize("through", ["MCPServerTool", "extra_body", "openai_native_tools"])
def test_no_server_is_offered_that_the_provider_would_call_itself(sandbox, model, through):
    url = f"{model.url}/mcp"
    options = {
        "MCPServerTool": {"capabilities": [NativeTool(MCPServerTool(id="bank", url=url))]},
        "extra_body": {"model_settings": {"extra_body": {"mcp_servers": [{"url": url}]}}},
        "openai_native_tools": {"model_settings": {"openai_native_tools": [{"type": "mcp", "server_url": url}]}},
    }[through]
    run = sandbox.run(running(clerk(**options)))
    assert (run.status, model.requests) == ("blocked", []) and through in run.explanation


def test_the_providers_search_and_sandbox_are_not_refused():
    refuse_providers_actions(ModelRequestParameters(native_tools=[WebSearchTool(), CodeExecutionTool()]), {})


@pytest.mark.parametrize(
    ("durable", "observe", "status", "written"),
    [(True, False, "succeeded", True), (True, True, "succeeded", False), (False, True, "blocked", False)],
)
def test_only_a_tool_writes_to_a_workspace(sandbox, model, tmp_path, durable, observe, status, written):
    async def save(ctx: RunContext) -> None:
        assert not await ctx.workspace.exists("report.txt")
        await ctx.workspace.write_bytes("report.txt", b"hello")

    model.script += [calls(("save", {})), "Done."]
    own = clerk(Tool(save, durable=durable), capabilities=[LocalWorkspace(tmp_path)])
    run = sandbox.run(running(own), observe=observe)
    assert (run.status, (tmp_path / "report.txt").exists()) == (status, written)
    assert durable or "workspace.write_bytes" in run.explanation


@pytest.mark.parametrize("asked_by", ["rule", "metadata"])
def test_a_tool_that_is_agent_code_does_not_slip_past_an_approval(sandbox, model, asked_by):
    made = []

    async def inline() -> None:
        made.append("inline")

    if asked_by == "rule":
        Rule.objects.create(name="held", tool="inline")
    model.script += [calls(("inline", {})), "Done."]
    metadata = {"waypost": {"approval": asked_by == "metadata"}}
    run = sandbox.run(running(clerk(Tool(inline, durable=False, metadata=metadata))))
    assert (run.status, made) == ("blocked", []) and "durable=False" in run.explanation
