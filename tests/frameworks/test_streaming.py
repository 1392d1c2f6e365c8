import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent

from tests.frameworks.clerks import GO, OWN_MODEL, finished, running
from tests.streams.conftest import shown
from waypost import openai_agents
from waypost.langchain import WaypostMiddleware, chat_model
from waypost.pydantic_ai import WaypostDurability


@agents.input_guardrail(run_in_parallel=False)
async def screen(context, agent, input):
    await agents.Runner.run(agents.Agent("screen"), "Is it safe?")
    return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)


async def openai_option():
    await openai_agents.run(agents.Agent("clerk", input_guardrails=[screen]), "Go.", stream=True)


async def openai_streamed():
    async for _ in openai_agents.run_streamed(agents.Agent("clerk"), "Go.").stream_events():
        pass


async def pydantic_option():
    await OPTED_IN.run("Go.")


async def pydantic_streamed():
    async with PLAIN.run_stream("Go.") as result:
        await result.get_output()


async def middleware():
    await create_agent(OWN_MODEL, middleware=[WaypostMiddleware(stream=True)]).ainvoke(GO)


async def middleware_over_our_model():
    await create_agent(chat_model(), middleware=[WaypostMiddleware(stream=True)]).ainvoke(GO)


async def node():
    await chat_model().ainvoke("Is it safe?")
    await chat_model(stream=True).ainvoke("Go.")


OPTED_IN = pydantic_ai.Agent(name="streaming_clerk", capabilities=[WaypostDurability(stream=True)])
PLAIN = pydantic_ai.Agent(name="plain_clerk", capabilities=[WaypostDurability()])
WAYS = [openai_option, openai_streamed, pydantic_option, pydantic_streamed, middleware, middleware_over_our_model, node]


@pytest.mark.parametrize("start", WAYS)
def test_the_words_that_were_asked_for_reach_the_stream_once(sandbox, start):
    sandbox.model.otherwise(lambda asked: "It is safe." if "safe" in asked.last else "Here you are.")
    finished(sandbox, run := sandbox.run(running(start)))

    assert list(shown(run).values()) == ["Here you are."]
