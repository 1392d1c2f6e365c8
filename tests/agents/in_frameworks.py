"""Programs of the kinds that the frameworks' own manuals teach, for crashtest. Their outside world is a folder."""

import asyncio
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import agents
import langchain.tools
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from pydantic import BaseModel

from tests.agents.fragile import append
from waypost import agent, openai_agents
from waypost.langchain import WaypostMiddleware, chat_model, tool_options
from waypost.pydantic_ai import WaypostDurability


class Verdict(BaseModel):
    fine: bool


@dataclass
class Trip:
    folder: str
    seat: str | None = None


@agents.function_tool(needs_approval=True)
async def book_seat(context: agents.RunContextWrapper[Trip], seat: str) -> str:
    append(context.context.folder, seat)
    context.context.seat = seat
    return f"Booked {seat}."


@agents.input_guardrail
async def on_topic(context, agent, input):
    verdict = (await agents.Runner.run(agents.Agent("checker", output_type=Verdict), input)).final_output
    return agents.GuardrailFunctionOutput(verdict, tripwire_triggered=not verdict.fine)


async def airline(folder: str) -> tuple[Verdict, str | None, int]:
    seats = agents.Agent("seats", tools=[book_seat], output_type=Verdict)
    triage = agents.Agent("triage", handoffs=[seats], input_guardrails=[on_topic])
    session, trip = agents.SQLiteSession("chat"), Trip(folder)
    result = await openai_agents.run(triage, f"Book in {folder}", context=trip, session=session)
    return result.final_output, trip.seat, len(result.new_items)


def book(folder: str, seat: str) -> str:
    """Books a seat."""
    append(folder, seat)
    return f"Booked {seat}."


booker = create_agent(
    GenericFakeChatModel(messages=iter(())),
    [tool_options(approval=True)(langchain.tools.tool(book))],
    response_format=Verdict,
    checkpointer=InMemorySaver(),
    middleware=[WaypostMiddleware()],
)


def booking(folder: str) -> Verdict:
    asked = {"messages": [("user", f"Book in {folder}")]}
    return booker.invoke(asked, {"configurable": {"thread_id": "1"}})["structured_response"]


class Trips(TypedDict):
    folder: str
    booked: Annotated[list[Verdict], operator.add]


async def plan(state: Trips):
    await chat_model().with_structured_output(Verdict).ainvoke("Shall we?")


async def travel(folder: str):
    return {"booked": [(await booker.ainvoke({"messages": [("user", f"Book in {folder}")]}))["structured_response"]]}


async def touring(folder: str) -> list[Verdict]:
    tour = StateGraph(Trips).add_node(plan).add_node(travel).add_edge(START, "plan")
    tour.add_conditional_edges("plan", lambda state: [Send("travel", state["folder"])] * 2)
    return (await tour.compile().ainvoke({"folder": folder}, {"configurable": {"thread_id": "2"}}))["booked"]


clerk = pydantic_ai.Agent(
    name="clerk",
    tools=[pydantic_ai.Tool(book, requires_approval=True)],
    output_type=[Verdict, pydantic_ai.DeferredToolRequests],
    capabilities=[WaypostDurability()],
)


def clerking(folder: str) -> Verdict:
    return clerk.run_sync(f"Book in {folder}").output


@agent
def travelling(folder: str):
    """One agent for all, since each crashtest spends most of its time on importing the frameworks."""
    return asyncio.run(airline(folder)), booking(folder), asyncio.run(touring(folder)), clerking(folder)
