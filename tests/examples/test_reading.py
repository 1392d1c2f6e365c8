from decimal import Decimal

import pytest

from tests.examples.invoices import SUPPLIER, cii, pdf, rows
from tests.support.model_server import Failure
from waypost.examples.reconcile.reading import _is_printed

PDF = b"%PDF-1.4\n1 0 obj <</Type /Page>> endobj\n%%EOF"
READING = {"kind": "invoice", "supplier": SUPPLIER, "number": "7", "order": "PO-2", "currency": "EUR"}
READING |= {"lines": ["90.00", "20.00", "-10.00"], "tax": "21.00", "prepaid": "0", "payable": "121.00"}


@pytest.fixture
def reconcile(sandbox, office):
    def run(files):
        for path in office.inbox.iterdir():
            path.unlink()
        for name, content in files.items():
            (office.inbox / name).write_bytes(content)
        return sandbox.run("reconcile", office.input).result

    return run


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_model_reads_pdf_and_text_invoices_and_nothing_else(reconcile, office, model_server, provider):
    model_server.add_model(provider=provider)
    model_server.script += [READING, READING | {"kind": "credit_note", "number": "8"}]

    credit = "Credit: 121,00 €"
    files = {"a.pdf": PDF, "b.txt": credit.encode("utf-8-sig"), "c.xml": b"<a/>", "d.png": b"\x89"}

    result = reconcile(files | {"e.txt": credit.encode("cp1252")})

    assert [(row["file"], row["amount"]) for row in rows(office.out)] == [("a.pdf", "121.00"), ("b.txt", "-121.00")]
    assert list(result.set_aside) == ["c.xml", "d.png", "e.txt"]
    assert "not UTF-8" in result.set_aside["e.txt"]
    pdf, text = model_server.requests
    assert pdf.messages[0].attachments and "121,00 €" in text.last


@pytest.mark.parametrize(
    ("name", "answer", "reason"),
    [
        ("a.pdf", READING | {"payable": "1210.00"}, "total of 1210.00, but its lines and tax come to 121.00"),
        ("a.txt", READING, "121.00, which the text does not hold"),
        ("a.pdf", READING | {"kind": "other"}, "neither an invoice nor a credit note"),
        ("a.pdf", READING | {"currency": "euros"}, "no supplier, invoice number or currency"),
        ("a.pdf", READING | {"tax": "1e999"}, "not an amount of money"),
        ("a.pdf", "I cannot say.", "could not read it"),
        ("a.pdf", Failure(400, "This model takes no files.", "invalid_request_error"), "could not read it"),
    ],
)
def test_a_reading_that_cannot_be_trusted_is_set_aside(reconcile, model_server, name, answer, reason):
    model_server.add_model()
    model_server.respond = lambda request: answer

    result = reconcile({name: PDF if name == "a.pdf" else b"Due: 1,121.00"})

    assert reason in result.set_aside[name]
    assert result.posted == 0


def test_with_no_model_a_file_that_needs_one_says_so(reconcile):
    locked = pdf({"factur-x.xml": cii()}, password="secret")
    result = reconcile({"a.pdf": pdf({}), "b.txt": b"Due: 121.00", "c.pdf": locked, "d.pdf": pdf({})[:200]})
    kinds = ["a PDF with no Factur-X", "plain text", "a damaged or locked PDF", "a damaged or locked PDF"]
    for reason, kind in zip(result.set_aside.values(), kinds, strict=True):
        assert reason.startswith(f"It is {kind}") and "needs a model" in reason


def test_the_model_is_not_asked_about_a_pdf_with_its_invoice_inside(reconcile, office, model_server):
    model_server.add_model()
    reconcile({"a.pdf": pdf({"factur-x.xml": cii(code=381)})})
    assert [(row["file"], row["amount"]) for row in rows(office.out)] == [("a.pdf", "-100.00")]
    assert model_server.requests == []


def test_a_total_is_found_in_a_text_however_it_is_written():
    assert all(_is_printed(Decimal("1234.50"), text) for text in ("1234.5", "€1.234,50.", "1 234,50", "1'234.500"))
    assert not any(_is_printed(Decimal("234.00"), text) for text in ("1,234.00", "234.50", "2340", "234,001"))
    assert _is_printed(Decimal("234.00"), "Pay 234, please")
