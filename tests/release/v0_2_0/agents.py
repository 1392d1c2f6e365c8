"""Agents that use what this release added. Those of the one before are in its dump too."""

import asyncio
import logging
from decimal import Decimal

import agents
import langchain.tools
from langchain.agents import create_agent

from tests.release.v0_1_0.agents import HOUR, Bill, approved, blind, enter, refund, troubles
from waypost import Artifact, agent, current_run, emit, hand_over, openai_agents, step, tool, wait_for, workspace
from waypost.langchain import WaypostMiddleware, chat_model, tool_options
from waypost.patterns import conversation

__all__ = ["troubles"]


@tool(approval=True)
async def freight(name: str) -> str:
    return enter(name)


@step
async def weigh(name: str) -> str:
    return enter(f"priced {name}")


@agent
async def gathers(name: str) -> list[str]:
    async def ship(part: str) -> str:
        await weigh(part)
        return await freight(part)

    async def give_up() -> str:
        try:
            return await asyncio.wait_for(freight(f"{name} too late"), HOUR.total_seconds())
        except TimeoutError:
            return "gave up"

    return list(await asyncio.gather(ship(f"{name} in time"), give_up()))


def send_back(order: str) -> str:
    """Take an order back."""
    return enter(order)


cashier = agents.Agent("cashier", tools=[agents.function_tool(send_back, needs_approval=True)])
porter = create_agent(
    chat_model(), [tool_options(approval=True)(langchain.tools.tool(send_back))], middleware=[WaypostMiddleware()]
)


@agent
async def brings_openai(name: str) -> str:
    return (await openai_agents.run(cashier, "Take it back.")).final_output


@agent
def brings_langchain(name: str) -> str:
    return porter.invoke({"messages": [("user", "Take it back.")]})["messages"][-1].content


@agent
async def awaits_langchain(name: str) -> str:
    return (await porter.ainvoke({"messages": [("user", "Take it back.")]}))["messages"][-1].content


@tool
def say(words: str) -> None:
    enter(f"said {words}")


@agent
def chats(name: str) -> None:
    conversation([refund], say, stream=True, idle=36_500 * 24 * HOUR)


@tool(once=lambda name: name)
def credit(name: str) -> str:
    return enter(name)


@agent
def serves_a_tenant(name: str) -> list[object]:
    paid = credit(name)
    emit({"paid": paid})
    wait_for("go")
    return [paid, current_run().tenant, dict(current_run().labels)]


@step(workspace=True)
def draft(text: str) -> Artifact:
    logging.getLogger(__name__).warning("Drafting.")
    (workspace() / "empty").mkdir()
    (workspace() / "letter").write_text(text)
    (workspace() / "letter").chmod(0o750)
    (workspace() / "link").symlink_to("letter")
    return Artifact.create(workspace() / "letter")


@tool(workspace=True, approval=True)
def post() -> str:
    names, mode = sorted(one.name for one in workspace().iterdir()), (workspace() / "letter").stat().st_mode
    return enter(f"{(workspace() / 'link').read_text()} {mode & 0o777:o} {' '.join(names)}")


@agent
def writes_files(name: str) -> list[str]:
    letter = draft("Dear")
    with letter.open() as file:
        return [post(), file.read().decode()]


@agent
def relays(name: str, link: int = 0) -> str:
    blind(Bill(f"{name} {link}", Decimal(1)))
    if link == 1:
        wait_for("go")
    return f"{link} links" if link == 2 else hand_over({"name": name, "link": link + 1})


@agent
def gets_forked(name: str) -> str:
    blind(Bill(f"{name} before", Decimal(1)))
    return approved(Bill(f"{name} after", Decimal(1)))
