from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.examples.invoices import SUPPLIER, ubl

FILES = {
    "1 matched.xml": ubl("1", "50000", order="PO-1"),
    "2-duplicate.XML": ubl("1", "50000", order="PO-1"),
    "3-credit.xml": ubl("3", "10000", root="CreditNote"),
    "4-amount.xml": ubl("4", "9999.99", order="PO-2"),
    "5-currency.xml": ubl("5", "20", order="PO-2", currency="SEK"),
    "6-notes.txt": b"Not an invoice.",
}


@dataclass
class Office:
    inbox: Path
    orders: Path
    out: Path

    @property
    def input(self):
        return {name: str(path) for name, path in vars(self).items()}


@pytest.fixture
def office(tmp_path):
    """One file for each finding. The duplicate and the credit note need approval."""
    office = Office(tmp_path / "inbox", tmp_path / "orders.csv", tmp_path / "out.csv")
    office.inbox.mkdir()
    for name, content in FILES.items():
        (office.inbox / name).write_bytes(content)
    office.orders.write_text(f"order,supplier,currency,amount\nPO-1,{SUPPLIER},EUR,50000\nPO-2,{SUPPLIER},EUR,20\n")
    return office
