"""Opt-in: WAYPOST_TEST_MODEL_URL names an OpenAI-compatible server of your own, such as llama.cpp's.

It checks the protocol, not the answers, so a tiny model will do. The server's context must be under 50,000 tokens.
"""

import os
from typing import Literal

import pytest
from pydantic import BaseModel

from waypost import Message, StepFailed, ToolRequest, agent, generate, tool
from waypost.runs.models import Charge
from waypost.tools.models import LanguageModel

URL = os.environ.get("WAYPOST_TEST_MODEL_URL")

pytestmark = [pytest.mark.skipif(not URL, reason="WAYPOST_TEST_MODEL_URL is not set"), pytest.mark.timeout(900)]


class Weather(BaseModel):
    sky: Literal["sunny", "rainy"]


def test_a_tool_call_a_typed_answer_and_an_overflow_on_a_real_server(sandbox):
    LanguageModel.objects.create(
        name="default", provider="openai-compatible", model_id="local", base_url=URL, input_price=1, output_price=1
    )

    @tool(read_only=True)
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        return f"It is sunny in {city}."

    @agent
    def forecast() -> tuple[list[str], Weather, str]:
        # A tiny model needs to be shown how.
        history = [
            Message("user", "What is the weather in Oslo?"),
            Message("assistant", calls=[ToolRequest("example", "get_weather", {"city": "Oslo"})]),
            Message("tool", "It is rainy in Oslo.", call_id="example"),
            Message("user", "What is the weather in Paris?"),
        ]
        history.append(asked := generate(history=history, tools=[get_weather], max_tokens=60, repairs=5))
        history += [Message("tool", get_weather(**call.arguments), call_id=call.id) for call in asked.calls]
        weather = generate("How is the sky?", history=history, output=Weather, max_tokens=40)
        with pytest.raises(StepFailed) as overflow:
            generate("word " * 50_000, max_tokens=10)
        return [call.name for call in asked.calls], weather, overflow.value.error_type

    called, weather, error = sandbox.run(forecast).result

    assert set(called) == {"get_weather"} and isinstance(weather, Weather) and error == "ContextOverflow"
    for charge in Charge.objects.filter(outcome="answered"):
        assert charge.status == "settled" and 0 < charge.cost <= charge.cost_reserved
