"""The same small agent in each framework."""

import agents
import langchain.tools
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel

from waypost import agent, openai_agents, sleep
from waypost import langchain as ours
from waypost.pydantic_ai import WaypostDurability

# It has no answers, so a request that reaches it fails.
OWN_MODEL = GenericFakeChatModel(messages=iter(()))
GO = {"messages": [{"role": "user", "content": "Go."}]}


def replies(request):
    return [turn.text for turn in request.messages if turn.role == "tool"]


def graph(*tools, middleware=(), **options):
    return create_agent(OWN_MODEL, tools, middleware=[*middleware, ours.WaypostMiddleware()], name="clerk", **options)


def running(start):
    """An agent that is woken once after its work, and so replays it."""

    @agent
    async def work():
        result = await start()
        sleep(60)
        return result

    return work


def finished(sandbox, run):
    sandbox.advance(61)
    assert run.status == "succeeded", run.explanation
    return run.result


def with_openai(functions, options):
    tools = [openai_agents.tool_options(**options)(agents.function_tool(one)) for one in functions]

    async def start():
        return (await openai_agents.run(agents.Agent("clerk", tools=tools), "Go.")).final_output

    return running(start)


def with_pydantic_ai(functions, options):
    tools = [pydantic_ai.Tool(one, metadata={"waypost": options}) for one in functions]
    clerk = pydantic_ai.Agent(name="clerk", tools=tools, capabilities=[WaypostDurability()])

    async def start():
        return (await clerk.run("Go.")).output

    return running(start)


def _graph_of(functions, options):
    return graph(*(ours.tool_options(**options)(langchain.tools.tool(one, description="Acts.")) for one in functions))


def with_langchain(functions, options):
    clerk = _graph_of(functions, options)

    async def start():
        return (await clerk.ainvoke(GO))["messages"][-1].content

    return running(start)


def with_plain_langchain(functions, options):
    clerk = _graph_of(functions, options)

    @agent
    def work():
        result = clerk.invoke(GO)["messages"][-1].content
        sleep(60)
        return result

    return work
