"""The tools of a fictional shop, which the examples of the patterns share. Its orders are in this file."""

import json
import os
import tempfile
from decimal import Decimal
from pathlib import Path

from waypost import ABSENT, Artifact, Description, DoNotRetry, idempotency_key, tool

APPROVAL_FROM = 50
ORDERS = {
    "A-1": {"customer": "Example Bakery", "item": "Flour sieve", "paid": "18.00", "status": "delivered"},
    "A-2": {"customer": "Example Bakery", "item": "Stand mixer", "paid": "100.00", "status": "arrived broken"},
    "B-1": {"customer": "Sample Garage", "item": "Torque wrench", "paid": "45.00", "status": "lost in the post"},
}


def refunds_file() -> Path:
    return Path(tempfile.gettempdir()) / f"waypost-example-refunds-{os.getuid()}.jsonl"


def _was_refunded(key: str) -> bool:
    return refunds_file().exists() and key in refunds_file().read_text()


@tool(name="shop_orders", read_only=True)
def list_orders(customer: str) -> dict[str, dict[str, str]]:
    """List a customer's orders, with what was paid and what became of each."""
    return {number: order for number, order in ORDERS.items() if customer.lower() in order["customer"].lower()}


@tool(name="shop_export", read_only=True)
def export_orders() -> Artifact:
    """Export every order as a CSV file."""
    rows = [",".join([number, *order.values()]) for number, order in ORDERS.items()]
    return Artifact.create("\n".join(["order,customer,item,paid,status", *rows]), name="orders.csv")


@tool(
    name="shop_refund",
    lookup=lambda call: call.key if _was_refunded(call.key) else ABSENT,
    settle=1,
    approval=lambda amount: amount >= APPROVAL_FROM,
    describe=lambda order, amount: Description(
        f"Refund order {order}", amount, "EUR", {"Order": ORDERS.get(order, {})}
    ),
    simulate=lambda: "simulated",
)
def refund(order: str, amount: Decimal) -> str:
    """Pay back up to what was paid for an order. Returns the refund's reference."""
    if order not in ORDERS:
        raise DoNotRetry(f"There is no order {order}.")
    if not 0 < amount <= Decimal(ORDERS[order]["paid"]):
        raise DoNotRetry(f"A refund of {order} must be above 0 and at most {ORDERS[order]['paid']}.")
    with refunds_file().open("a") as file:
        print(json.dumps({"key": idempotency_key(), "order": order, "amount": str(amount)}), file=file)
    return idempotency_key()
