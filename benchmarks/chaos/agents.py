"""One tool for each declaration, and one agent for each workload. A tool returns what it was asked to book."""

import asyncio
import hashlib
import json
import os
import urllib.request
from pathlib import Path
from typing import Any

from django.db import connection

from waypost import (
    ABSENT,
    Retry,
    ToolCall,
    agent,
    each,
    emit,
    generate,
    hand_over,
    idempotency_key,
    step,
    tool,
    wait_for,
    workspace,
)

TIMEOUT = 9
CLIENT_TIMEOUT = 2
SETTLE = 2
MAX_TOKENS = 1000
SIGNALS_PER_RUN = 2

# The tool's name, and what to book.
Order = tuple[str, str]

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _ask(path: str, body: bytes | None = None, timeout: float = CLIENT_TIMEOUT) -> Any:
    request = urllib.request.Request(f"{os.environ['CHAOS_RECEIVER']}/{path}", body, {"Pid": str(os.getpid())})
    with _opener.open(request, timeout=timeout) as response:
        return json.load(response)


def _post(what: str, how: str = "plain") -> str:
    return _ask(f"book/{what}", json.dumps({"what": what, "how": how, "key": idempotency_key()}).encode())


def _search(call: ToolCall) -> Any:
    return call.arguments["what"] if _ask(f"search/{call.key}") else ABSENT


@tool(timeout=TIMEOUT, lookup=_search, settle=SETTLE)
def looked_up(what: str) -> str:
    return _post(what)


@tool(timeout=TIMEOUT, lookup=_search, settle=SETTLE, approval=True)
def approved(what: str) -> str:
    return _post(what)


@tool(timeout=TIMEOUT, lookup=_search, settle=SETTLE, once=lambda what: what)
def shared(what: str) -> str:
    return _post(what)


@tool(timeout=TIMEOUT, idempotent_for=86_400)
def keyed(what: str) -> str:
    return _post(what, "keyed")


@tool(timeout=TIMEOUT, repeatable=True)
def repeatable(what: str) -> str:
    return _post(what, "repeatable")


@tool(timeout=TIMEOUT, settle=SETTLE)
def undeclared(what: str) -> str:
    return _post(what)


@tool(timeout=TIMEOUT, atomic=True)
def atomic(what: str) -> str:
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO chaos_booking VALUES (%s)", [what])
        cursor.execute("SELECT pg_sleep(0.1)")
    return what


@tool(timeout=TIMEOUT, lookup=_search, settle=SETTLE)
def gated(what: str) -> str:
    """It stops just before its send, so that a freeze can be aimed there."""
    if not _ask(f"gate/{what}", timeout=TIMEOUT):
        raise Retry("The freeze has not come yet.", after=0.1)
    return _post(what)


@tool(timeout=TIMEOUT, lookup=_search, settle=SETTLE)
async def awaited(what: str) -> str:
    return await asyncio.to_thread(_post, what)


TOOLS = {one.__name__: one for one in (looked_up, approved, shared, keyed, repeatable, undeclared, atomic)}


@step
def prepare(what: str) -> str:
    return what


def _place(order: Order) -> str:
    how, what = order
    return (gated if how == "gated" else TOOLS[how])(prepare(what))


@agent
def plain(name: str, orders: list[Order], concurrency: int = 4) -> list[str]:
    return each(orders, _place, concurrency=concurrency)


@agent
def forked(name: str, orders: list[Order]) -> list[str]:
    return [_place(order) for order in orders]


@step
async def announce(name: str, place: int, what: str) -> str:
    await asyncio.to_thread(_ask, f"note/{name}/{place}/{what}")
    return what


@agent
async def racing(name: str, orders: list[Order]) -> list[str]:
    """Returns them in the order in which they finished, which every replay must find again."""

    async def place(number: int, how: str, what: str) -> str:
        await asyncio.sleep(number / 5)
        return await (awaited(what) if how == "looked_up" else asyncio.to_thread(TOOLS[how], what))

    tasks = [asyncio.create_task(place(number, *order)) for number, order in enumerate(orders)]
    return [await announce(name, number, await task) for number, task in enumerate(asyncio.as_completed(tasks))]


@agent
def relay(name: str, left: int, done: list[str]) -> list[str]:
    """Its orders come as signals."""
    for _ in range(min(left, SIGNALS_PER_RUN)):
        done = [*done, _place(wait_for("order", Order))]
    if left > SIGNALS_PER_RUN:
        hand_over({"name": name, "left": left - SIGNALS_PER_RUN, "done": done})
    return done


@agent(policy="capped")
def capped(name: str, orders: list[Order]) -> list[str]:
    return each(orders, lambda order: generate(f"{name} {_place(order)}", max_tokens=MAX_TOKENS), concurrency=4)


@agent
def speaker(name: str, orders: list[Order]) -> list[str]:
    def speak(order: Order) -> str:
        emit(_place(order))
        return generate(f"{name} {order[1]}", max_tokens=MAX_TOKENS, stream=True)

    return each(orders, speak, concurrency=2)


def files_in(folder: Path) -> dict[str, str]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()[:12] for path in paths}


def begin_edit(folder: Path, what: str) -> None:
    """An append, so that an attempt which was kept by mistake shows."""
    with (folder / "log").open("a") as log:
        log.write(f"{what}\n")


def finish_edit(folder: Path, what: str, number: int) -> None:
    (folder / f"part-{number % 3}").mkdir(exist_ok=True)
    # The first is over the size from which a file is stored in parts.
    (folder / f"part-{number % 3}" / str(number)).write_text(what * (2000 if number else 160_000))
    (folder / f"part-{(number - 4) % 3}" / str(number - 4)).unlink(missing_ok=True)


@step(workspace=True)
def edit(what: str, number: int) -> dict[str, str]:
    """Returns the files that it found."""
    found = files_in(workspace())
    begin_edit(workspace(), what)
    _ask(f"workspace/{what}")
    finish_edit(workspace(), what, number)
    return found


@agent
def builder(name: str, orders: list[Order]) -> list[dict[str, str]]:
    return [edit(_place(order), number) for number, order in enumerate(orders)]
