"""For the `run` command."""

import os
import subprocess
from decimal import Decimal
from pathlib import Path

from waypost import Rejected, agent, ask, sleep, spawn, step, tool
from waypost.connectors import Http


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


@tool(timeout=1)
def post_after_a_look(url: str) -> str:
    note = "as written"
    breakpoint()
    Http(url).post("/", json={"note": note})
    return note


@tool(atomic=True, timeout=1)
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
