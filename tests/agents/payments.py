"""One tool for each way of settling an unknown outcome, all against the loopback receiver."""

from tests.support.receiver import post, search
from waypost import ToolCall, agent, each, sleep, step, tool, wait_for

TIMEOUT = 12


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


@tool(timeout=60, lookup=search)
def pay_patiently(url: str, what: str) -> str:
    return post(url, what)


@tool(timeout=3, idempotent_for=1)
def pay_expiring(url: str, what: str) -> str:
    return post(url, what)


@tool(timeout=3, idempotent_for=1, lookup=search)
def pay_expiring_searchable(url: str, what: str) -> str:
    return post(url, what)


@tool(timeout=120)
def pay_unhurried(url: str, what: str) -> str:
    return post(url, what)


@tool(lookup=lambda undo: search(ToolCall(undo.key, undo.arguments["call"].arguments, undo.sent_at)))
def refund(call: ToolCall, result: str) -> str:
    return post(call.arguments["url"], f"refund {result}")


@tool(undo=refund)
def book(url: str, what: str) -> str:
    return post(url, what)


@agent
def books_and_waits(url: str):
    book(url, "a"), book(url, "b"), wait_for("never")


@tool(once=lambda: "bill", undo=refund)
def pay_bill(url: str) -> str:
    return post(url, "bill")


@agent
def pays_then_ships(url: str):
    pay_bill(url), wait_for("packed"), book(url, "shipment")


@agent
def pays_in_rounds(url: str, name: str):
    for number in range(6):
        pay_unhurried(url, f"{name}-{number}")
        sleep(0.2 * (number % 2))


@agent
def sleeps_then_pays(url: str, name: str):
    sleep(3600)
    pay_unhurried(url, name)


@step
def prepare(what: str) -> str:
    return what


TOOLS = {"blind": pay_blind, "searchable": pay_searchable, "keyed": pay_keyed, "approved": pay_approved}
TOOLS |= {"patient": pay_patiently, "expired": pay_expiring, "expired_searchable": pay_expiring_searchable}


@agent
def payments(url: str, how: str = "searchable", what: list[str] = ["rent"]) -> list[str]:  # noqa: B006
    return each(what, lambda one: TOOLS[how](url, prepare(one)), key=str)
