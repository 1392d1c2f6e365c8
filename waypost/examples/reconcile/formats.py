"""Tells what kind of file an invoice is, and so whether it takes a model to read it."""

import io

from waypost import Artifact, Refused, model_info

from . import einvoice
from .errors import BadInput
from .records import Invoice

# What Factur-X and ZUGFeRD call the invoice inside a PDF. Any other attachment is an enclosure.
EMBEDDED_NAMES = {"factur-x.xml", "zugferd-invoice.xml", "xrechnung.xml"}


def extract(name: str, content: bytes) -> Invoice | Artifact:
    """The invoice if the file has it as XML, or else the file for a model to read."""
    if not content.strip():
        raise BadInput("It is empty.")
    if einvoice.is_xml(content):
        return einvoice.parse(name, content)
    if b"%PDF-" in content[:1024]:
        return _from_pdf(name, content)
    if not name.lower().endswith(".txt"):
        raise BadInput("It is not XML, a PDF or a .txt file.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput("It is not UTF-8 text. Save it as UTF-8.") from error
    return _for_a_model(name, text, "text/plain", what="plain text")


def _from_pdf(name: str, content: bytes) -> Invoice | Artifact:
    from pypdf import PdfReader  # Late, since it is slow to import.

    try:
        embedded = {
            file.content
            for file in PdfReader(io.BytesIO(content)).attachment_list
            if (file.alternative_name or file.name).lower() in EMBEDDED_NAMES
        }
    except Exception as error:  # A damaged PDF can raise nearly anything, and its pages may still be legible.
        return _for_a_model(name, content, "application/pdf", what=f"a damaged or locked PDF ({error!s:.200})")
    if not embedded:
        return _for_a_model(name, content, "application/pdf", what="a PDF with no Factur-X or ZUGFeRD invoice inside")
    invoices = {einvoice.parse(name, xml) for xml in embedded}
    if len(invoices) > 1:
        raise BadInput("It is a PDF with several invoices inside, which differ.")
    return invoices.pop()


def _for_a_model(name: str, content: bytes | str, media_type: str, *, what: str) -> Artifact:
    try:
        model_info("default")
    except Refused as error:
        raise BadInput(f"It is {what}, so it needs a model. Add one named default.") from error
    return Artifact.create(content, name=name[-200:], media_type=media_type)
