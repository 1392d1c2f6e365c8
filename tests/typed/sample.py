"""Only checked, never run. Each `type: ignore` is an error that both checkers must find, or they call it needless."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, assert_type

from waypost import (
    Child,
    Message,
    ToolCall,
    agent,
    aio,
    ask,
    first,
    generate,
    source,
    spawn,
    step,
    tool,
    wait_for,
)
from waypost.patterns import conversation, supervise, tool_loop


@dataclass
class Invoice:
    total: int


async def find(call: ToolCall) -> str:
    return call.key


async def is_large(amount: int) -> bool:
    return amount > 100


@step
def read(path: str) -> Invoice:
    return Invoice(len(path))


@step(timeout=timedelta(minutes=1), verify=is_large)
async def count(path: str) -> int:
    return len(path)


@source(on_change="keep")
async def rate() -> float:
    return 1.0


@tool(approval=is_large, lookup=find, undo=lambda call, result: None, timeout=5, secret=["amount"])
async def pay(amount: int) -> str:
    return str(amount)


@agent(version=2, tools=[pay, "other"])
def clerk(chosen_at_run_time: Any) -> Invoice:
    assert_type(generate("?"), str)
    assert_type(generate("?", output=Invoice, model="cheap", verify=is_large), Invoice)
    assert_type(generate("?", output=list[Invoice]), list[Invoice])
    assert_type(generate("?", output=Invoice | None), Invoice | None)
    assert_type(generate("?", output=Literal["a", "b"]), Literal["a", "b"])
    assert_type(generate(history=[Message("user", "?")], tools=[pay]), Message)
    generate("?", output=chosen_at_run_time).anything()
    assert_type(wait_for("go"), Any)
    assert_type(wait_for("go", Invoice, 60), Invoice)
    assert_type(ask("?", group="finance"), str)
    assert_type(ask("?", schema=bool), bool)
    assert_type(tool_loop("?", [pay], max_turns=3), str)
    assert_type(tool_loop("?", [pay], output=Invoice), Invoice)
    assert_type(supervise("?", [manager], output=list[int]), list[int])
    assert_type(first({"a": lambda: len("a")}), tuple[str, int])
    conversation([pay], lambda reply: assert_type(reply, str), idle=60, window=8)
    assert_type(spawn(manager).result(), int)
    assert_type(spawn("manager"), Child[Any])
    return assert_type(read("a"), Invoice)


@agent
async def manager() -> int:
    assert_type(await aio.generate("?"), str)
    assert_type(await aio.generate("?", output=Invoice), Invoice)
    assert_type(await aio.generate("?", tools=[pay]), Message)
    assert_type(await aio.wait_for("go", list[int]), list[int])
    assert_type(await aio.ask("?"), str)
    assert_type(await aio.ask("?", Literal["yes", "no"]), Literal["yes", "no"])
    assert_type(await aio.result(spawn(clerk)), Invoice)
    assert_type(await rate(), float)
    assert_type(await pay(1), str)
    return assert_type(await count("a"), int)


async def mistakes() -> None:
    tool(aproval=True)  # type: ignore
    step(timeout="soon")  # type: ignore
    source(on_change="ignore")  # type: ignore
    agent(version="2")  # type: ignore
    read(1)  # type: ignore
    await pay(amont=1)  # type: ignore
    await read("a")  # type: ignore
    generate("?", modle="cheap")  # type: ignore
    await aio.generate("?", max_tokens="many")  # type: ignore
    tool_loop("?", [pay], turns=3)  # type: ignore
    conversation([pay], print, output=Invoice)  # type: ignore
