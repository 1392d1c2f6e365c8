"""For the `run` command."""

import asyncio
import json
import os
import subprocess
from decimal import Decimal
from pathlib import Path

from waypost import Rejected, agent, aio, ask, current_run, sleep, spawn, step, tool
from waypost.connectors import Http

# A debugger is to outlast it. A worker, which enforces it, is given a longer one.
TIMEOUT = int(os.environ.get("DESK_TIMEOUT", 1))


@step
def whose_process() -> int:
    return os.getpid()


@tool(approval=True, repeatable=True, secret=["pin"])
def pay_out(amount: Decimal, pin: str = "") -> str:
    return f"paid {amount}"


@agent
def cashier(amount: Decimal) -> list:
    try:
        return [whose_process(), pay_out(amount, "secret-pin")]
    except Rejected as rejected:
        return [whose_process(), rejected.reason]


@agent
def counter(amount: Decimal) -> list:
    sleep(0.1)
    paid = [spawn(cashier, {"amount": amount}).result() for _ in range(3)]
    return [*paid, ask("How many?", int), ask("Which code?")]


@tool(timeout=TIMEOUT + 5)
def post_after_a_look(url: str) -> str:
    note = "as written"
    breakpoint()
    Http(url).post("/", json={"note": note})
    return note


@tool(atomic=True, timeout=TIMEOUT)
def look_in_a_transaction() -> int:
    breakpoint()
    return os.getpid()


@agent
def debugged(url: str) -> list:
    return [post_after_a_look(url), look_in_a_transaction()]


@tool(timeout=1, settle=0.1)
def slow_write(folder: Path) -> str:
    script = "echo began; until [ -e go ]; do sleep 0.05; done; echo written >> ledger"
    subprocess.run(["bash", "-c", script], cwd=folder, check=True)
    return "written"


@step
def look(folder: Path) -> str:
    if not (folder / "fixed").exists():
        breakpoint()
    return "looked"


@agent
def writer(folder: Path) -> list:
    return [slow_write(folder), look(folder), pay_out(Decimal(1))]


@step(timeout=1)
async def weigh(amount: Decimal) -> Decimal:
    breakpoint()
    await asyncio.sleep(0)
    return amount


@tool(approval=True, repeatable=True)
async def send(amount: Decimal) -> str:
    return f"sent {amount}"


async def name_asked() -> str:
    await asyncio.sleep(0.2)
    name = await aio.ask("Name?")
    if not os.environ.get("LOOKED"):
        os.environ["LOOKED"] = "once"
        breakpoint()
    return name


@agent
async def hurried() -> list:
    amount = await weigh(Decimal(1))
    both = await asyncio.gather(send(amount), name_asked())
    try:
        return [*both, await asyncio.wait_for(send(Decimal(9)), 8)]
    except TimeoutError:
        return [*both, "too late"]


@step
async def stumble() -> None:
    if current_run().attempt < 3:
        json.loads("{")


@agent
async def clumsy() -> None:
    await stumble()
    if ask("Sure?", bool):
        {}["missing"]
