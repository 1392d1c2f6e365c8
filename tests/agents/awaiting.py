"""Async agents for real workers and for crashtest."""

import asyncio
import time

from tests.agents.fragile import append
from tests.agents.troubles import note
from tests.support.receiver import post, search
from waypost import StepFailed, agent, step, tool, wait_for


async def search_async(call):
    return await asyncio.to_thread(search, call)


@step
async def price(what: str) -> str:
    await asyncio.sleep(0.01)
    return what


@tool(lookup=search_async, settle=0.2, approval=lambda what: what == "rent")
async def pay_async(url: str, what: str) -> str:
    return await asyncio.to_thread(post, url, what)


@agent
async def pays_side_by_side(url: str, what: list[str]) -> int:
    async def pay(one):
        async with asyncio.timeout(3600):
            await pay_async(url, await price(one))
        await asyncio.sleep(0.01)

    return len(await asyncio.gather(*map(pay, what)))


@tool
def pay_plainly(url: str, what: str) -> str:
    return post(url, what)


@agent
async def pays_ahead_of_replay(url: str) -> None:
    async def ahead():
        wait_for("go")
        async with asyncio.timeout(3600):
            pay_plainly(url, "b")
            pay_plainly(url, "c")

    await asyncio.gather(ahead(), pay_async(url, "a"))


@step
async def append_async(folder: str) -> None:
    append(folder, "rent")


@agent
async def appends_in_a_step(folder: str) -> None:
    await append_async(folder)


@step(timeout=1)
async def hang_async(folder: str, how: str) -> None:
    note(folder, how)
    await asyncio.sleep(600) if how == "await" else time.sleep(600)


@agent
async def hangs_async(folder: str, how: str) -> list[str]:
    async def hang():
        try:
            await hang_async(folder, how)
        except StepFailed as error:
            return str(error)

    return await asyncio.gather(hang(), price("neighbour"))
