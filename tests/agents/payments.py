"""One tool for each way of settling an unknown outcome, all against the loopback receiver."""

from tests.support.receiver import post, search
from waypost import agent, each, step, tool

TIMEOUT = 3


@tool(timeout=TIMEOUT)
def pay_blind(url: str, what: str) -> str:
    return post(url, what)


@tool(timeout=TIMEOUT, lookup=search, settle=1)
def pay_searchable(url: str, what: str) -> str:
    return post(url, what)


@tool(timeout=TIMEOUT, idempotent_for=3600)
def pay_keyed(url: str, what: str) -> str:
    return post(url, what)


@tool(timeout=TIMEOUT, lookup=search, settle=1, approval=True)
def pay_approved(url: str, what: str) -> str:
    return post(url, what)


@step
def prepare(what: str) -> str:
    return what


TOOLS = {"blind": pay_blind, "searchable": pay_searchable, "keyed": pay_keyed, "approved": pay_approved}


@agent
def payments(url: str, how: str = "searchable", what: list[str] = ["rent"]) -> list[str]:  # noqa: B006
    return each(what, lambda one: TOOLS[how](url, prepare(one)), key=str)
