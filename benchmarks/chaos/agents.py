"""One tool for each declaration. Each returns what it was asked to book."""

import json
import os
import urllib.request
from typing import Any

from django.db import connection

from waypost import ABSENT, ToolCall, agent, each, idempotency_key, step, tool

TIMEOUT = 5
SETTLE = 2

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _post(url: str, what: str, how: str = "plain") -> str:
    body = json.dumps({"what": what, "how": how, "key": idempotency_key(), "pid": os.getpid()})
    with _opener.open(url, body.encode(), timeout=TIMEOUT) as response:
        return json.load(response)


def _search(call: ToolCall) -> Any:
    with _opener.open(f"{call.arguments['url']}/{call.key}", timeout=TIMEOUT) as response:
        return call.arguments["what"] if json.load(response) else ABSENT


@tool(timeout=TIMEOUT, lookup=_search, settle=SETTLE)
def looked_up(url: str, what: str) -> str:
    return _post(url, what)


@tool(timeout=TIMEOUT, lookup=_search, settle=SETTLE, approval=True)
def approved(url: str, what: str) -> str:
    return _post(url, what)


@tool(timeout=TIMEOUT, lookup=_search, settle=SETTLE, once=lambda url, what: what)
def shared(url: str, what: str) -> str:
    return _post(url, what)


@tool(timeout=TIMEOUT, idempotent_for=86_400)
def keyed(url: str, what: str) -> str:
    return _post(url, what, "keyed")


@tool(timeout=TIMEOUT, repeatable=True)
def repeatable(url: str, what: str) -> str:
    return _post(url, what, "repeatable")


@tool(timeout=TIMEOUT, settle=SETTLE)
def undeclared(url: str, what: str) -> str:
    return _post(url, what)


@tool(timeout=TIMEOUT, atomic=True)
def atomic(url: str, what: str) -> str:
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO chaos_booking VALUES (%s)", [what])
        cursor.execute("SELECT pg_sleep(0.1)")
    return what


TOOLS = {one.__name__: one for one in (looked_up, approved, shared, keyed, repeatable, undeclared, atomic)}


@step
def prepare(what: str) -> str:
    return what


@agent
def chaos(url: str, orders: list[tuple[str, str]], concurrency: int) -> list[str]:
    return each(orders, lambda order: TOOLS[order[0]](url, prepare(order[1])), concurrency=concurrency)
