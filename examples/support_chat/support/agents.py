"""The shop and the customer come from the run, never from the model, so no message can reach another's orders."""

from typing import Any

from support import shops
from support.models import Line, Order
from waypost import Description, DoNotRetry, agent, current_run, emit, tool
from waypost.patterns import conversation

INSTRUCTIONS = """You answer the customers of {shop}, briefly and in plain text. Look their orders up before you speak
of them. Refund an order that is broken or lost if they ask for that. A colleague checks every refund."""


def whose() -> dict[str, Any]:
    run = current_run()
    return {"shop": run.tenant, "customer": run.labels["customer"]}


@tool(read_only=True)
def list_orders() -> list[dict[str, Any]]:
    """List the customer's orders, with what was paid in euros and what became of each."""
    return [dict(row) for row in Order.objects.filter(**whose()).order_by("id").values("id", "item", "paid", "status")]


def describe_refund(order: int) -> Description:
    if (found := Order.objects.filter(**whose(), id=order).first()) is None:
        return Description(f"Refund order {order}, which is not this customer's")
    return Description(f"Refund {found.item}", found.paid, "EUR", {"Order": {"Number": order, "Status": found.status}})


@tool(approval=True, describe=describe_refund, atomic=True)
def refund(order: int) -> str:
    """Pay back all that was paid for the order with this id."""
    if not Order.objects.filter(**whose(), id=order).exclude(status="refunded").update(status="refunded"):
        raise DoNotRetry(f"The customer has no order {order} that is still to be refunded.")
    return f"Order {order} is refunded."


@tool(atomic=True)
def save_reply(text: str) -> int:
    return Line.objects.create(**whose(), text=text).id


def send(text: str) -> None:
    emit({"id": save_reply(text), "text": text})


@agent(tools=[list_orders, refund, save_reply])
def support_chat() -> None:
    instructions = INSTRUCTIONS.format(shop=shops.NAMES[whose()["shop"]])
    conversation([list_orders, refund], send, instructions=instructions, max_tokens=2000, stream=True)
