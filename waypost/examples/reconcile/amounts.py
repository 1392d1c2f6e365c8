"""Reads amounts as spreadsheets show them, and refuses to guess what 1.234 means."""

import re
from collections.abc import Iterable
from decimal import Decimal

from .errors import BadInput
from .records import money

SYMBOLS = {"€": "EUR", "£": "GBP"}
UNIT = r"[A-Z]{3}|[A-Z]{0,2}\$|[€£¥₹]|(?i:kr)\.?|Fr\.|zł|Kč"


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that these cells prove: 12,50 proves a comma, 1.234 nothing."""
    marks: set[str] = set()
    for cell in cells:
        readings = _readings(cell)
        if len(readings) == 1:
            marks.update(readings)
    return marks


def parse(cell: str, *, currency: str, marks: set[str]) -> Decimal:
    """Read one cell. `marks` are the decimal marks proved by the rest of its column."""
    if re.fullmatch(r"-?\d([.,]\d+)?[eE][+-]?\d+", cell):
        raise BadInput(
            f"the amount {cell!r} is in scientific notation, which spreadsheets round. Format the column as a number."
        )
    readings = _readings(cell)
    if not readings:
        raise BadInput(f"the amount {cell!r} is not a number. Write it like 1234.50.")
    for unit in re.findall(UNIT, cell):
        code = SYMBOLS.get(unit, unit)
        if re.fullmatch("[A-Z]{3}", code) and code != currency:
            raise BadInput(f"the amount {cell!r} is not in the row's currency, {currency}.")
    values = sorted(set(readings.values()), key=abs)
    if len(values) == 1:
        return values[0]
    if len(marks) == 1:
        return readings[next(iter(marks))]
    small, large = values
    raise BadInput(
        f"the amount {cell!r} could mean {large:.0f} or a number near {small:.0f}. "
        f"Write {large} for the first, or {small:.4f} for the second."
    )


def _readings(cell: str) -> dict[str, Decimal]:
    """The cell's value under each decimal mark with which it is a well-formed number."""
    text = re.sub(UNIT, "", cell, count=1).replace("\u2212", "-").replace("\u2013", "-").strip()
    negative = re.fullmatch(r"-(.+)|\((.+)\)|(.+)-", text)
    digits = "".join(negative.groups("")).strip() if negative else text.removeprefix("+")
    readings = {}
    for mark, other in (".,", ",."):
        # Groups of three, or of two before the last three as in India.
        grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{other} '\u2019])((\d{{3}}(?P=gap))*|(\d\d(?P=gap))+)\d{{3}}"
        found = re.fullmatch(rf"(?P<whole>\d*|{grouped})([{mark}](?P<fraction>\d+))?", digits, re.ASCII)
        if found and digits:
            whole = re.sub(r"\D", "", found["whole"])
            sign = "-" if negative else ""
            readings[mark] = money(Decimal(f"{sign}0{whole}.{found['fraction'] or 0}"))
    return readings
