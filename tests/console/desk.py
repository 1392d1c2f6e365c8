"""Agents that fill an inbox, and ways to read a page."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from html import unescape
from typing import Literal

from django.contrib.auth.models import Group

from waypost import Description, Rejected, agent, ask, each, tool
from waypost.approvals.models import Request, Rule

TOKEN = "hunter2-token"


@dataclass
class Bill:
    payee: str
    amount: Decimal
    currency: Literal["EUR", "USD"] = "EUR"
    urgent: bool = False
    due: date | None = None


@dataclass
class Terms:
    days: int
    method: Literal["card", "transfer"]
    notify: bool
    remark: str | None = None


def describe(bill):
    evidence = {
        "Invoice": {"Payee": bill.payee, "Amount": bill.amount},
        "Order": {"Payee": bill.payee, "Amount": Decimal("100.00")},
    }
    return Description(f"Pay {bill.payee}", bill.amount, bill.currency, evidence)


@tool(approval=True, describe=describe)
def settle_bill(bill: Bill) -> str:
    return f"paid-{bill.payee}-{bill.amount}"


@tool(approval=True, secret=["token"])
def send_letter(to: list[str], body: str, token: str) -> str:
    return f"letter-{len(to)}-{token == TOKEN}"


def settle_or_not(bill):
    try:
        return settle_bill(bill)
    except Rejected as rejection:
        return f"{rejection.by}: {rejection.reason}"


@agent
def bills(items: list[Bill]) -> list[str]:
    return each(items, settle_or_not)


@agent
def letter(body: str = "Dear customer") -> str:
    return send_letter(["a@example.com", "b@example.com"], body, TOKEN)


@agent
def negotiation() -> Terms:
    return ask("Which terms do we offer Example Ltd?", schema=Terms)


def bill(payee="Example Ltd", amount="120.00", currency="EUR"):
    return {"payee": payee, "amount": amount, "currency": currency}


def request_for(payee):
    return Request.objects.exclude(status="edited").get(summary=f"Pay {payee}")


def add_rule(name, at_least, group=None, escalate_to=None, hours=None, **fields):
    def named(one):
        return Group.objects.get_or_create(name=one)[0] if one else None

    return Rule.objects.create(
        name=name,
        tool="settle_bill",
        argument="bill.amount",
        operator=">=",
        value=str(at_least),
        group=named(group),
        escalate_to=named(escalate_to),
        deadline=hours and timedelta(hours=hours),
        **fields,
    )


def words(response):
    """What a person reads on the page."""
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", response.text.partition("<main")[2].partition(">")[2])).split())


def titles(response):
    return [row.title for row in response.context["rows"]]


def filled(form, **changes):
    """What a browser would send for this form, with the fields of those labels changed."""
    assert set(changes) <= {field.label for field in form}
    return {field.name: changes.get(field.label, field.value()) for field in form}
