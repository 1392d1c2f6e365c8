"""Opt-in, as tests/models/test_real_server.py is. It checks the protocol, so a tiny model will do."""

import json

import agents
import langchain.tools
import pydantic_ai
import pytest
from langchain.agents import create_agent

from tests.frameworks.clerks import finished, running
from tests.models.test_real_server import URL, pytestmark  # noqa: F401
from waypost import openai_agents
from waypost.langchain import WaypostMiddleware, chat_model
from waypost.pydantic_ai import WaypostDurability
from waypost.runs.models import Charge
from waypost.tools.models import LanguageModel, Transcript

OSLO, PARIS = ({"role": "user", "content": f"What is the weather in {city}?"} for city in ("Oslo", "Paris"))


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"It is sunny in {city}."


async def with_openai():
    # A tiny model needs to be shown how.
    call = {
        "type": "function_call",
        "call_id": "example",
        "name": "get_weather",
        "arguments": json.dumps({"city": "Oslo"}),
    }
    result = {"type": "function_call_output", "call_id": "example", "output": "It is rainy in Oslo."}
    settings = agents.ModelSettings(temperature=0, tool_choice="required")
    tools = [agents.function_tool(get_weather)]
    clerk = agents.Agent("clerk", tools=tools, model_settings=settings, tool_use_behavior="stop_on_first_tool")
    return (await openai_agents.run(clerk, [OSLO, call, result, PARIS])).final_output


async def with_langchain():
    call = {
        "role": "ai",
        "content": "",
        "tool_calls": [{"id": "example", "name": "get_weather", "args": {"city": "Oslo"}}],
    }
    result = {"role": "tool", "tool_call_id": "example", "content": "It is rainy in Oslo."}
    tools = [langchain.tools.tool(get_weather, return_direct=True)]
    clerk = create_agent(chat_model(temperature=0), tools, middleware=[WaypostMiddleware()])
    return (await clerk.ainvoke({"messages": [OSLO, call, result, PARIS]}))["messages"][-1].content


async def with_pydantic_ai():
    history = [
        pydantic_ai.ModelRequest.user_text_prompt(OSLO["content"]),
        pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart("get_weather", {"city": "Oslo"}, "example")]),
        pydantic_ai.ModelRequest([pydantic_ai.ToolReturnPart("get_weather", "It is rainy in Oslo.", "example")]),
    ]
    clerk = pydantic_ai.Agent(name="clerk", tools=[get_weather], capabilities=[WaypostDurability()])
    async with clerk.iter(PARIS["content"], message_history=history, model_settings={"temperature": 0}) as run:
        async for node in run:
            if clerk.is_model_request_node(node) and isinstance(node.request.parts[0], pydantic_ai.ToolReturnPart):
                return node.request.parts[0].content


@pytest.mark.parametrize("start", [with_openai, with_langchain, with_pydantic_ai])
def test_a_tool_is_called_and_charged_for_on_a_real_server(sandbox, start):
    prices = {"input_price": 1, "output_price": 1, "max_tokens": 80}
    LanguageModel.objects.create(name="default", provider="openai-compatible", model_id="local", base_url=URL, **prices)
    run = sandbox.run(running(start))

    assert finished(sandbox, run) == "It is sunny in Paris."
    assert [(effect["tool"], effect["status"]) for effect in run.effects] == [("get_weather", "done")]
    assert [(charge.status, charge.cost > 0) for charge in Charge.objects.all()] == [("settled", True)]
    assert Transcript.objects.count() == 1
