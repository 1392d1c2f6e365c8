"""What the agent passes from step to step. Equal content always gives equal records."""

import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from waypost import Fixed


@dataclass(frozen=True)
class Invoice:
    # A reviewer may correct what is posted, but not which file it is or what it was compared with.
    file: Fixed[str]
    supplier: str
    number: str
    order: Fixed[str | None]
    currency: str
    amount: Decimal


@dataclass(frozen=True)
class SetAside:
    file: str
    reason: str


@dataclass(frozen=True)
class Order:
    currency: str
    amount: Decimal


# By supplier, then by order number.
Orders = dict[str, dict[str, Order]]

Kind = Literal["matched", "duplicate", "no_order", "currency", "amount"]


@dataclass(frozen=True)
class Finding:
    kind: Kind
    invoice: Invoice
    order: Fixed[Order | None] = None
    duplicate_of: Fixed[str | None] = None


def tidy(text: str) -> str:
    """One spelling for text that looks the same: single spaces and composed accents."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def plain(text: str) -> str:
    """Undo a spreadsheet's autocorrection of quotes and dashes, so that names still match."""
    return text.translate(str.maketrans("‘’“”„–—", '\'\'"""--'))


def money(amount: Decimal) -> Decimal:
    """One spelling for an amount, without rounding: 120 and 120.000 both become 120.00."""
    whole, _, fraction = f"{amount or Decimal(0):f}".partition(".")
    return Decimal(f"{whole}.{fraction.rstrip('0'):0<2}")
