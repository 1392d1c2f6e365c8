"""Reads the few fields that matching needs from a UBL 2 invoice or credit note."""

import re
from decimal import Decimal
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from .errors import BadInput
from .records import Invoice, money, tidy

UBL = "urn:oasis:names:specification:ubl:schema:xsd:"
INVOICE = f"{{{UBL}Invoice-2}}Invoice"
CREDIT_NOTE = f"{{{UBL}CreditNote-2}}CreditNote"
PREFIXES = {"cac": f"{UBL}CommonAggregateComponents-2", "cbc": f"{UBL}CommonBasicComponents-2"}

LEGAL_NAME = "cac:AccountingSupplierParty/cac:Party/cac:PartyLegalEntity/cbc:RegistrationName"
TRADING_NAME = "cac:AccountingSupplierParty/cac:Party/cac:PartyName/cbc:Name"
PAYABLE = "cac:LegalMonetaryTotal/cbc:PayableAmount"

DECIMAL = re.compile(r"[+-]?([0-9]{1,18}(\.[0-9]{0,10})?|\.[0-9]{1,10})")
MAX_FIELD_LENGTH = 1000


def parse(name: str, content: bytes) -> Invoice:
    root = _document(content)
    supplier = _text(root, LEGAL_NAME) or _text(root, TRADING_NAME)
    if not supplier:
        raise BadInput("It names no supplier.")
    number = _text(root, "cbc:ID")
    if not number:
        raise BadInput("It has no invoice number.")
    amount = _payable(root)
    return Invoice(
        file=name,
        supplier=supplier,
        number=number,
        order=_text(root, "cac:OrderReference/cbc:ID") or None,
        currency=_currency(root),
        amount=money(-amount if root.tag == CREDIT_NOTE else amount),
    )


def _document(content: bytes) -> Element:
    if not content.strip():
        raise BadInput("It is empty.")
    if content.startswith(b"%PDF"):
        raise BadInput("It is a PDF, not a UBL invoice or credit note.")
    try:
        # UBL has no use for a DTD, and without one no entity can be declared.
        root: Element = fromstring(content.lstrip(), forbid_dtd=True)
    except DefusedXmlException as error:
        raise BadInput("It has a DOCTYPE, which could declare entities.") from error
    except ParseError as error:
        raise BadInput(f"It is not well-formed XML: {error}.") from error
    except (LookupError, ValueError) as error:
        raise BadInput(f"Its encoding cannot be read: {error}.") from error
    if root.tag not in (INVOICE, CREDIT_NOTE):
        namespace, _, tag = root.tag.lstrip("{").rpartition("}")
        raise BadInput(
            f"It is not a UBL invoice or credit note: its root element is {tag[:100]} "
            f"({namespace[:200] or 'no namespace'})."
        )
    return root


def _text(root: Element, path: str) -> str:
    text = tidy(root.findtext(path, "", PREFIXES))
    if len(text) > MAX_FIELD_LENGTH:
        field = path.rpartition(":")[2]
        raise BadInput(f"Its {field} is longer than {MAX_FIELD_LENGTH} characters.")
    return text


def _payable(root: Element) -> Decimal:
    if len(root.findall(PAYABLE, PREFIXES)) > 1:
        raise BadInput("It has more than one payable amount.")
    text = _text(root, PAYABLE)
    if not text:
        raise BadInput("It has no payable amount.")
    if not DECIMAL.fullmatch(text):
        raise BadInput(f"Its payable amount {text[:40]!r} is not a number such as 1234.50.")
    return Decimal(text)


def _currency(root: Element) -> str:
    stated = [_text(root, "cbc:DocumentCurrencyCode")]
    stated += [amount.get("currencyID", "") for amount in root.findall(PAYABLE, PREFIXES)]
    codes = sorted({code.strip().upper() for code in stated} - {""})
    if not codes:
        raise BadInput("It names no currency.")
    for code in codes:
        if not re.fullmatch("[A-Z]{3}", code):
            raise BadInput(f"Its currency {code[:40]!r} is not a code such as EUR.")
    if len(codes) > 1:
        raise BadInput(f"It gives two currencies for the payable amount: {' and '.join(codes)}.")
    return codes[0]
