"""Agents as a user of this release wrote them. All that they do goes into one file, which stands for the world."""

import json
import os
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

from pydantic_ai import Agent

from waypost import (
    ABSENT,
    Artifact,
    Done,
    Fail,
    Pending,
    Retry,
    TimedOut,
    agent,
    ask,
    each,
    generate,
    idempotency_key,
    loop,
    now,
    sleep,
    source,
    spawn,
    step,
    tool,
    wait_for,
)
from waypost.patterns import recall, remember, tool_loop
from waypost.pydantic_ai import WaypostDurability

HOUR = timedelta(hours=1)

# What goes wrong while the dump is made. In a worker nothing does.
troubles: set[str] = set()


def entries() -> list[dict[str, str]]:
    return [json.loads(line) for line in Path(os.environ["WAYPOST_TEST_WORLD"]).read_text().splitlines()]


def enter(what: str, key: str = "") -> str:
    with open(os.environ["WAYPOST_TEST_WORLD"], "a") as world:
        world.write(json.dumps({"what": what, "key": key}) + "\n")
    return what


def find(key: str):
    return next((entry["what"] for entry in entries() if entry["key"] == key), ABSENT)


def book(what: str) -> str:
    if "dies before sending" in troubles:
        raise KeyboardInterrupt
    if "busy" in troubles:
        raise Retry("busy", after=HOUR)
    if "down" in troubles:
        raise Retry("down")
    enter(what, idempotency_key())
    if "dies after sending" in troubles:
        raise KeyboardInterrupt
    if "hangs up" in troubles:
        raise ConnectionResetError
    return what


@dataclass(frozen=True)
class Bill:
    name: str
    amount: Decimal


@step
def price(name: str) -> Bill:
    if "kills its process" in troubles:
        raise KeyboardInterrupt
    enter(f"priced {name}")
    return Bill(name, Decimal("100.00"))


@tool(undo=lambda call, result: enter(f"undid {result}"))
def blind(bill: Bill) -> str:
    return book(bill.name)


@tool(lookup=lambda call: find(call.key), settle=0)
def searchable(bill: Bill) -> str:
    return book(bill.name)


@tool(idempotent_for=timedelta(days=36_500))
def keyed(bill: Bill) -> str:
    return book(bill.name) if find(idempotency_key()) is ABSENT else bill.name


@tool(approval=True, secret=["card"])
def approved(bill: Bill, card: str = "0000") -> str:
    return book(f"{bill.name} {bill.amount}")


@tool
def ruled(bill: Bill) -> str:
    return book(bill.name)


@tool(once=lambda bill: "the one identity")
def unique(bill: Bill) -> str:
    return book(bill.name)


@tool(provider="courier")
def provided(bill: Bill) -> str:
    return book(bill.name)


@tool(cost="2")
def costly(bill: Bill) -> str:
    return book(bill.name)


@tool(verify=lambda result: False)
def doubtful(bill: Bill) -> str:
    return book(bill.name)


@tool
def slow(bill: Bill) -> str | Pending:
    book(bill.name)
    return Pending()


WAYS = {
    one.__name__: one for one in (blind, searchable, keyed, approved, ruled, unique, provided, costly, doubtful, slow)
}


@agent(verify=lambda result: result != "unverifiable")
def pays(name: str, way: str = "blind") -> str:
    try:
        return WAYS[way](price(name))
    except TimedOut:
        return "nobody decided"


@agent
def reuses(name: str) -> str:
    return unique(Bill(name, Decimal(100)))


@source
def rate() -> Decimal:
    return Decimal("1.5" if "old rate" in troubles else "2")


@agent
def pauses(name: str, until: str = "signal") -> str:
    """Pays before and after a wait."""
    blind(Bill(f"{name} {'as it was' if 'old code' in troubles else 'before'}", rate()))
    started = now()
    if "bug" in troubles:
        raise ZeroDivisionError
    if until == "failure":
        raise Fail("as planned")
    note = {"signal": lambda: wait_for("go"), "timer": lambda: sleep(HOUR), "answer": lambda: ask("Now?")}[until]()
    return f"{blind(Bill(f'{name} after', Decimal(1)))}: {note}, {now() > started}"


@agent
def parent(name: str) -> list[str]:
    children = [spawn(pays, {"name": f"{name} {way}", "way": way}, key=way) for way in ("blind", "approved")]
    return [child.result() for child in children]


@agent
def branches(name: str) -> list[str]:
    return each(["blind", "approved"], lambda way: WAYS[way](price(f"{name} {way}")), key=str)


@agent
def loops(name: str) -> Decimal:
    def turn(bill: Bill) -> Bill | Done[Decimal]:
        blind(Bill(f"{name} {bill.amount}", bill.amount))
        if bill.amount == 2:
            wait_for("go")
        return Done(bill.amount) if bill.amount == 3 else Bill(name, bill.amount + 1)

    return loop(turn, Bill(name, Decimal(1)))


@step
def write_report(name: str) -> tuple[Artifact, str, bytes, set[int]]:
    enter(f"wrote {name}")
    return Artifact.create("total,42", name="report.csv"), "x" * 9000, b"\0\xff", {2, 1}


@agent(memory=["run"])
def keeps(name: str) -> list[object]:
    report, large, raw, numbers = write_report(name)
    remember("run", "colour", "green")
    wait_for("go")
    return [report.read().decode(), len(large), raw.hex(), sum(numbers), recall("run")]


@agent
def reads(name: str) -> str:
    bill = generate("Read the bill.", output=Bill)
    return approved(bill)


@tool(approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return book(order)


@agent
def chooses(name: str) -> str:
    return tool_loop("Refund what is due.", [refund])


clerk = Agent(name="clerk", tools=[refund], capabilities=[WaypostDurability()])


@agent
def brings_its_own(name: str) -> str:
    return clerk.run_sync("Refund it.").output
