"""Reads the purchase orders. Files with the same orders give equal values, however saved."""

import re
from collections.abc import Iterator
from pathlib import Path

from . import amounts, table
from .errors import BadInput
from .records import Order, Orders, plain, tidy

COLUMNS = ("order", "supplier", "currency", "amount")
MAX_BYTES = 20_000_000
TOTAL_LABELS = {"", "total", "totals", "subtotal", "grandtotal", "sum", "summe", "gesamt"}


def read(path: Path) -> Orders:
    try:
        return _collect(list(_rows(table.parse(_content(path), COLUMNS))))
    except OSError as error:
        raise BadInput(f"Cannot read the orders in {path}: {error.strerror}.") from error
    except BadInput as error:
        raise BadInput(f"Cannot read the orders in {path}: {error}") from error


def _content(path: Path) -> bytes:
    size = path.stat().st_size
    if not path.is_file():
        raise BadInput("it is not a file.")
    if size > MAX_BYTES:
        raise BadInput(f"it is larger than the limit of {MAX_BYTES // 1_000_000} MB.")
    return path.read_bytes()


def _rows(sheet: table.Table) -> Iterator[tuple[int, dict[str, str]]]:
    for line, cells in sheet.rows(strict=True):
        if any(cell.strip() for cell in cells[len(sheet.header) :]):
            raise BadInput(
                f"line {line} has more cells than the header. "
                f"Put quotes around a value that contains {sheet.delimiter!r}."
            )
        named = dict(zip(sheet.header, cells, strict=False))
        row = {column: tidy(named.get(column, "")) for column in COLUMNS}
        labels = tuple(table.column_name(cell) for cell in row.values())
        is_total = set(labels[:2]) <= TOTAL_LABELS and any(labels[:2])
        is_bare_sum = not any(labels[:3])
        if not (is_total or is_bare_sum or labels == COLUMNS):
            yield line, row


def _collect(rows: list[tuple[int, dict[str, str]]]) -> Orders:
    marks = amounts.decimal_marks(row["amount"] for _, row in rows)
    orders: Orders = {}
    first_lines: dict[tuple[str, str], int] = {}
    for line, row in rows:
        try:
            order = _order(row, marks)
        except BadInput as error:
            raise BadInput(f"on line {line}, {error}") from error
        supplier, number = plain(row["supplier"]), plain(row["order"])
        first_line = first_lines.setdefault((supplier, number), line)
        first = orders.setdefault(supplier, {}).setdefault(number, order)
        if first != order:
            raise BadInput(
                f"order {number} of {supplier} is {first.amount} {first.currency} on line "
                f"{first_line} but {order.amount} {order.currency} on line {line}. Keep one."
            )
    return {supplier: dict(sorted(orders[supplier].items())) for supplier in sorted(orders)}


def _order(row: dict[str, str], marks: set[str]) -> Order:
    for column, cell in row.items():
        if not cell:
            raise BadInput(f"the {column} is empty. Fill it in, or delete the row.")
        if re.search("[\ufffd\x00]", cell):
            raise BadInput(f"the {column} {cell!r} is garbled. Type it again.")
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+", row["order"]):
        raise BadInput(
            f"a spreadsheet has shortened the order number to {row['order']!r}. "
            "Format the column as text and enter the number again."
        )
    currency = amounts.SYMBOLS.get(row["currency"], row["currency"].upper())
    if not re.fullmatch("[A-Z]{3}", currency):
        raise BadInput(f"the currency {row['currency']!r} is not a code. Write it like EUR.")
    return Order(currency, amounts.parse(row["amount"], currency=currency, marks=marks))
