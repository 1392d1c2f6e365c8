from decimal import Decimal

import pytest

from tests.examples.invoices import SUPPLIER, cii, pdf, ubl, zugferd_1
from waypost.examples.reconcile.errors import BadInput
from waypost.examples.reconcile.formats import extract
from waypost.examples.reconcile.records import Invoice

FORMATS = {
    "UBL": ubl,
    "CII": cii,
    "Factur-X": lambda **fields: pdf({"enclosure.xml": ubl("other"), "factur-x.xml": cii(**fields)}),
    "ZUGFeRD 1": lambda **fields: pdf({"ZUGFeRD-invoice.xml": zugferd_1(**fields)}),
    "XRechnung in a PDF that anyone may open": lambda **fields: pdf({"xrechnung.xml": cii(**fields)}, password=""),
}
each_format = pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)


@each_format
def test_reads_the_fields_of_an_invoice(write):
    invoice = extract("a.xml", write(number="007", amount="1200.5", order="PO-1", currency="SEK", trading="Bolts"))
    assert invoice == Invoice("a.xml", SUPPLIER, "007", "PO-1", "SEK", Decimal("1200.50"))
    assert str(invoice.amount) == "1200.50"
    assert extract("a.xml", write()).order is None


@each_format
def test_the_trading_name_stands_in_for_a_missing_legal_name(write):
    assert extract("a.xml", write(supplier=" ", trading=" Example\n  Bolts ")).supplier == "Example Bolts"


@each_format
def test_the_type_code_tells_a_credit_note(write):
    amounts = {code: extract("a.xml", write(code=code)).amount for code in (380, 383, 384, 389, 381, 261, 396, 503)}
    assert amounts == {380: 100, 383: 100, 384: 100, 389: 100, 381: -100, 261: -100, 396: -100, 503: -100}


@pytest.mark.parametrize(("stated", "read"), [("10", "-10.00"), ("-10.125", "10.125"), ("0", "0.00")])
def test_a_credit_note_is_negated(stated, read):
    assert str(extract("a.xml", ubl(amount=stated, root="CreditNote", code=381)).amount) == read


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16be", "iso-8859-1", "windows-1252"])
def test_the_declared_encoding_is_used(encoding):
    content = ubl(supplier="Muster Büro").decode().replace("UTF-8", encoding).encode(encoding)
    assert extract("a.xml", content).supplier == "Muster Büro"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"\x89PNG", "not XML, a PDF or a .txt file"),
        (pdf({"factur-x.xml": cii()[:-30]}), "not well-formed"),
        (pdf({"factur-x.xml": cii("1"), "xrechnung.xml": cii("2")}), "several invoices inside"),
        (cii(amount=""), "no payable amount"),
        (ubl()[:-30], "not well-formed"),
        (ubl().replace(b"UTF-8", b"no-such-encoding"), "encoding"),
        (b"<Invoice/>", "root element is Invoice .no namespace"),
        (ubl(root="Order"), "root element is Order"),
        (ubl(supplier=""), "no supplier"),
        (ubl(supplier="x" * 2000), "longer than 1000"),
        (ubl(number=""), "no invoice number"),
        (ubl(amount=""), "no payable amount"),
        (ubl(amount="NaN"), "'NaN' is not a number"),
        (ubl(amount="1e999999"), "not a number"),
        (ubl(amount="1,50"), "'1,50' is not a number"),
        (ubl(currency=""), "no currency"),
        (ubl(currency="Euro"), "not a code"),
        (ubl().replace(b'ID="EUR"', b'ID="USD"'), "EUR and USD"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_gets_a_reason(content, reason):
    with pytest.raises(BadInput, match=reason):
        extract("a.xml", content)


@pytest.mark.parametrize("definition", ['"Expanded"', 'SYSTEM "{file}"'])
def test_entities_are_refused(tmp_path, definition):
    other = tmp_path / "other.txt"
    other.write_text("Expanded")
    doctype = f"?><!DOCTYPE Invoice [<!ENTITY name {definition.format(file=other.as_uri())}>]>"
    content = ubl(supplier="NAME").replace(b"NAME", b"&name;").replace(b"?>", doctype.encode())
    with pytest.raises(BadInput, match="DOCTYPE"):
        extract("a.xml", content)
