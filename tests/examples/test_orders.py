from decimal import Decimal

import pytest

from waypost.examples.reconcile import purchase_orders
from waypost.examples.reconcile.errors import BadInput
from waypost.examples.reconcile.matching import match
from waypost.examples.reconcile.records import Invoice, Order

HEADER = "order,supplier,currency,amount\n"
PLAIN = HEADER + "007,Muster Büro,EUR,12829.60\nPO-2,Sample's Freight,SEK,400000.00\n"
GERMAN = "Order;Supplier;Currency;Amount\r\n007;Muster Büro;EUR;12.829,6\r\nPO-2;Sample's Freight;SEK;400.000\r\n"
EXPECTED = {
    "Muster Büro": {"007": Order("EUR", Decimal("12829.60"))},
    "Sample's Freight": {"PO-2": Order("SEK", Decimal("400000.00"))},
}
SAVED_AS = {
    "plain": PLAIN,
    "semicolons and decimal commas": GERMAN,
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "tabs": PLAIN.replace(",", "\t"),
    "bare carriage returns": PLAIN.replace("\n", "\r"),
    "spaces and letter case": PLAIN.replace(",", " , ").replace("order", " ORDER").replace("EUR", "eur"),
    "empty rows": PLAIN.replace("\n", "\n,,,\n\n"),
    "title": 'sep=;\r\nOrders, 5" and up;;;\r\n\r\n' + GERMAN,
    "totals and a repeated header": PLAIN + HEADER + "Total,,,412829.60\n,,,412829.60\n",
    "autocorrected apostrophe": PLAIN.replace("'", "’"),
    "decomposed accent": PLAIN.replace("ü", "u\u0308"),
    "other columns and rows first": (
        'amount,note,currency,supplier,order\n"400,000","two\nlines",SEK,Sample\'s Freight,PO-2\n'
        '"12,829.60",,€,Muster Büro,007\n'
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "orders.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return purchase_orders.read(path)

    return read


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_very_same_value(read, form):
    assert repr(read(SAVED_AS[form])) == repr(EXPECTED)


@pytest.mark.parametrize(
    ("cells", "amount"),
    [
        (["1 234,50"], "1234.50"),
        (["1\u202f234\u00a0567"], "1234567"),
        (["1'234.50"], "1234.50"),
        (["12,34,567.50"], "1234567.50"),
        (["1.234.567"], "1234567"),
        (["0,125"], "0.125"),
        (["1234.567"], "1234.567"),
        (["1.234,50 €"], "1234.50"),
        (["-EUR 1,234.50"], "-1234.50"),
        (["(12.50)"], "-12.50"),
        (["12,50-"], "-12.50"),
        (["1.234", "9,50"], "1234"),
        (["1.234", "9.50"], "1.234"),
        (["1,234", "1,000,000"], "1234"),
    ],
)
def test_an_amount_is_read_as_it_or_its_column_proves(read, cells, amount):
    orders = read(HEADER + "".join(f'{index},A,EUR,"{cell}"\n' for index, cell in enumerate(cells)))
    assert orders["A"]["0"].amount == Decimal(amount)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "1,A,EUR,5\n\n2,A,EUR,1.234\n", "line 4, the amount '1.234' .* Write 1234.00 .* or 1.2340 "),
        (HEADER + '1,A,EUR,1.234\n2,A,EUR,1.50\n3,A,EUR,"1,50"\n', "line 2, the amount '1.234' could mean"),
        (HEADER + "1,A,EUR,1.2.3\n", "line 2, the amount '1.2.3' is not a number"),
        (HEADER + "1,A,EUR,NaN\n", "'NaN' is not a number"),
        (HEADER + "1,A,EUR,1.28E+04\n", "scientific notation"),
        (HEADER + "1,A,EUR,12,50\n", "line 2 has more cells than the header"),
        (HEADER + "1,A,EUR,USD 5\n", "not in the row's currency"),
        (HEADER + "1,A,$,5\n", "currency '\\$' is not a code"),
        (HEADER + "1,,EUR,5\n", "line 2, the supplier is empty"),
        (HEADER + "1,A\n", "line 2, the currency is empty"),
        (HEADER + "1.23E+11,A,EUR,5\n", "shortened the order number"),
        (HEADER + '1,"A,EUR,5\n2,B,EUR,6\n', "line 2 is not CSV"),
        (HEADER + "1,A,EUR,5\n1,A,EUR,6\n", "order 1 of A is 5.00 EUR on line 2 but 6.00 EUR on line 3"),
        (HEADER + "1,B\ufffdro,EUR,5\n", "is garbled"),
        *[(GERMAN.encode(other), "line 2 is not UTF-8 text. Save") for other in ("cp1252", "cp850", "mac-roman")],
        *[(PLAIN.encode(other), "line 1 is not UTF-8") for other in ("utf-16", "utf-16-le", "utf-32")],
        (HEADER.encode("utf-16-le"), "line 1 is not UTF-8"),
        (PLAIN.encode() + "8,A,EUR,5 €".encode("cp1252"), "line 4 is not UTF-8"),
        ("order;supplier;price\n", "no column named currency, amount"),
        ("order,supplier,currency,amount,Amount\n", "two columns named amount"),
        ("", "no header"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
    ],
)
def test_what_is_unclear_gets_a_message_that_names_the_cause(read, content, message):
    with pytest.raises(BadInput, match=f"orders.csv: .*{message}"):
        read(content)


def test_the_first_rule_that_fits_gives_the_finding(read):
    def invoice(file, number, order, currency, amount, supplier="Sample’s Freight"):
        return Invoice(file, supplier, number, order, currency, Decimal(amount))

    invoices = [
        invoice("matched", "1", "PO-2", "SEK", "400000"),
        invoice("duplicate", "1", "PO-2", "SEK", "400000"),
        invoice("no_order", "1", "PO-2", "SEK", "400000", supplier="Muster Büro"),
        invoice("no_order", "2", None, "SEK", "400000"),
        invoice("currency", "3", "PO-2", "EUR", "1"),
        invoice("amount", "4", "PO-2", "SEK", "400000.01"),
    ]
    findings = match(invoices, read(PLAIN))
    assert [finding.kind for finding in findings] == [invoice.file for invoice in invoices]
    assert findings[1].duplicate_of == "matched"
