"""Small agents that each get into one kind of trouble, so that the demo's console has something to show.

They load only where `demo` has run. The bank, the suppliers and the model are make-believe; the engine is real.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Literal

from django.conf import settings

from waypost import (
    AccountRefused,
    Artifact,
    Description,
    Fixed,
    Retry,
    agent,
    ask,
    current_run,
    each,
    idempotency_key,
    progress,
    sleep,
    spawn,
    step,
    tool,
)
from waypost.patterns import approve_plan, plan_and_execute, tool_loop

MODEL = "demo-scripted"
ORDERS = {
    "Example Bakery": {"A-1": "Flour sieve, 18.00 EUR, delivered", "A-2": "Stand mixer, 100.00 EUR, arrived broken"},
    "Sample Garage": {"B-1": "Torque wrench, 45.00 EUR, lost in the post"},
}
REGIONS = {"north": Decimal("48210.40"), "south": Decimal("31977.15"), "west": Decimal("12604.00")}


def work(seconds: float) -> None:
    """Takes long enough to show on a timeline."""
    time.sleep(seconds)


def first_time(what: str) -> bool:
    """True once in each run, whichever process asks."""
    marker = Path(settings.WAYPOST_HOME, "showcase", f"{current_run().id} {what}")
    marker.parent.mkdir(parents=True, exist_ok=True)
    is_first = not marker.exists()
    marker.touch()
    return is_first


@step(name="demo.look_up_order")
def look_up_order(order: str) -> Decimal:
    work(0.1)
    return Decimal("149.90")


@tool(name="demo.refund_by_bank", timeout=3, secret=["account"], undo=lambda call, reference: None)
def refund_by_bank(order: str, account: str, amount: Decimal) -> str:
    if first_time("refund"):
        raise ConnectionResetError("the bank hung up before it answered")
    return f"RF-{idempotency_key()[:6].upper()}"


@agent(tools=[refund_by_bank])
def demo_refund(order: str) -> str:
    """Ends up with an effect whose outcome only a person can establish."""
    return refund_by_bank(order, "XX00 0000 0000", look_up_order(order))


@step(name="demo.fetch_price_list", retry="impatient")
def fetch_price_list(supplier: str) -> int:
    work(0.15)
    if current_run().attempt <= 3:
        raise ConnectionError(f"{supplier} answered 503 Service Unavailable")
    return 1280


@agent
def demo_price_sync(supplier: str) -> int:
    """Runs out of retries. The supplier is back by the time an operator resumes."""
    return fetch_price_list(supplier)


@dataclass
class Shipping:
    carrier: Literal["Sample Freight", "Example Express"]
    insured: bool


@agent
def demo_shipment(parcel: str) -> Shipping:
    """Asks a person a question."""
    return ask(f"Parcel {parcel} is fragile and worth 2,400 EUR. How should it travel?", schema=Shipping)


@dataclass
class Payment:
    payee: Fixed[str]
    amount: Decimal
    currency: Literal["EUR", "USD"]
    memo: str


def describe_payment(payment: Payment, account: str) -> Description:
    return Description(f"Pay {payment.payee} for {payment.memo}", payment.amount, payment.currency)


@tool(name="demo.pay_supplier", approval=True, describe=describe_payment, secret=["account"])
def pay_supplier(payment: Payment, account: str) -> str:
    return f"PAY-{idempotency_key()[:6].upper()}"


@agent(tools=[pay_supplier])
def demo_payments(payments: list[Payment]) -> int:
    """Meets approval rules: deadlines, two approvers and an escalation."""
    results = each(payments, lambda one: pay_supplier(one, "XX00 0000 0000"), errors="return")
    return sum(isinstance(result, str) for result in results)


@tool(name="demo.translate", read_only=True, provider="example-translator", cost="0.02")
def translate(page: str) -> str:
    if first_time("translation"):
        raise AccountRefused("the account has no credit left")
    return f"{page} in French"


@agent
def demo_translation(page: str) -> str:
    """Finds its provider suspended. The account has been topped up by the time an operator tries again."""
    return translate(page)


@tool(name="demo.set_renewal_notice", repeatable=True)
def set_renewal_notice(customer: str, notice: str) -> str:
    return f"{customer}: {notice}"


@agent
def demo_renewal(customer: str) -> str:
    """Waits three days on a timer."""
    set_renewal_notice(customer, "first")
    sleep(timedelta(days=3))
    return set_renewal_notice(customer, "last")


@tool(name="demo.geocode", read_only=True, provider="example-maps", cost="0.25")
def geocode(depot: str) -> str:
    work(0.1)
    return f"the position of {depot}"


@agent(policy="frugal")
def demo_geocoding(depots: int) -> int:
    """Pays for each call, and is stopped by its budget."""
    for done in range(depots):
        geocode(f"depot {done + 1}")
        progress(done + 1, depots)
    return depots


@step(name="demo.total_sales")
def total_sales(region: str) -> Decimal:
    work(0.3)
    return REGIONS[region]


@agent
def demo_region(region: str) -> Decimal:
    return total_sales(region)


@step(name="demo.fetch_exchange_rates")
def fetch_exchange_rates() -> Decimal:
    work(0.2)
    if current_run().attempt <= 2:
        raise Retry("the rate service is busy", after=2)
    return Decimal("1.08")


@step(name="demo.revalue")
def revalue(account: str, rate: Decimal) -> Decimal:
    work(0.25)
    if account == "payables" and first_time("crash"):
        os._exit(1)  # As the kernel's out-of-memory killer would.
    return rate * len(account)


@step(name="demo.write_report")
def write_report(month: str, totals: dict[str, Decimal]) -> Artifact:
    work(0.3)
    lines = ["region,sales", *(f"{region},{total}" for region, total in totals.items())]
    return Artifact.create("\n".join(lines) + "\n", name=f"sales-{month}.csv")


@tool(name="demo.lock_period", repeatable=True)
def lock_period(month: str) -> str:
    work(0.2)
    return f"LOCK-{month}"


def describe_filing(month: str, total: Decimal) -> Description:
    return Description(f"File the sales return for {month}", amount=total, currency="EUR")


@tool(name="demo.file_return", approval=True, describe=describe_filing)
def file_return(month: str, total: Decimal) -> str:
    return f"RETURN-{month}"


@agent(tools=[lock_period, file_return])
def demo_month_end(month: str) -> str:
    """Has children, retries, a timer, a crash, an artifact and an approval."""
    lock_period(month)
    children = {region: spawn(demo_region, {"region": region}, key=region) for region in REGIONS}
    totals = {region: child.result() for region, child in children.items()}
    rate = fetch_exchange_rates()
    progress(1, 3)
    sleep(8)  # Also lets the other runs finish their work before the crash takes their process.
    each(["cash", "payables", "receivables"], lambda account: revalue(account, rate), key=str)
    write_report(month, totals)
    progress(2, 3)
    reference = file_return(month, sum(totals.values(), Decimal(0)))
    progress(3, 3)
    return reference


@tool(name="demo.list_orders", read_only=True)
def list_orders(customer: str) -> dict[str, str]:
    """List a customer's orders, with what was paid and what became of each."""
    return ORDERS.get(customer, {})


def describe_refund(order: str, amount: Decimal) -> Description:
    return Description(f"Refund order {order}, as the demo's scripted model asks", amount, "EUR")


@tool(name="demo.refund_order", approval=lambda amount: amount >= 50, describe=describe_refund)
def refund_order(order: Fixed[str], amount: Decimal) -> str:
    """Pay back what was paid for an order. Returns the refund's reference."""
    return f"RF-{idempotency_key()[:6].upper()}"


@agent(tools=[list_orders, refund_order])
def demo_help_desk(complaint: str) -> str:
    """A tool loop on the scripted model, which asks for a refund that needs approval."""
    return tool_loop(complaint, [list_orders, refund_order], model=MODEL, max_turns=5)


@agent(tools=[list_orders, refund_order, approve_plan])
def demo_refund_plan(customer: str) -> tuple[str, ...]:
    """The scripted model writes a plan, a reviewer approves it, and the model carries it out."""
    goal = "Refund the customer's lost and broken orders (the demo's scripted model)"
    tools: list[Callable[..., object]] = [list_orders, refund_order]
    data = {"customer": customer}
    return plan_and_execute(goal, tools, data=data, approve=True, planner=MODEL, executor=MODEL).results
