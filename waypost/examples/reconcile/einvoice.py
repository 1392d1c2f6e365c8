"""Reads the few fields that matching needs from an electronic invoice or credit note, in UBL or CII."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from .errors import BadInput
from .records import Invoice, money, tidy


@dataclass(frozen=True)
class Syntax:
    """The path to each field, without namespaces."""

    number: str
    type_code: str
    legal_name: str
    trading_name: str
    order: str
    currency: str
    payable: str
    is_credit_note: bool = False


def _cii(header: str, agreement: str, settlement: str, totals: str, order_id: str) -> Syntax:
    return Syntax(
        number=f"{header}/ID",
        type_code=f"{header}/TypeCode",
        legal_name=f"*/{agreement}/SellerTradeParty/Name",
        trading_name=f"*/{agreement}/SellerTradeParty/SpecifiedLegalOrganization/TradingBusinessName",
        order=f"*/{agreement}/BuyerOrderReferencedDocument/{order_id}",
        currency=f"*/{settlement}/InvoiceCurrencyCode",
        payable=f"*/{settlement}/{totals}/DuePayableAmount",
    )


UBL = Syntax(
    number="ID",
    type_code="InvoiceTypeCode",
    legal_name="AccountingSupplierParty/Party/PartyLegalEntity/RegistrationName",
    trading_name="AccountingSupplierParty/Party/PartyName/Name",
    order="OrderReference/ID",
    currency="DocumentCurrencyCode",
    payable="LegalMonetaryTotal/PayableAmount",
)
CII = _cii(
    header="ExchangedDocument",
    agreement="ApplicableHeaderTradeAgreement",
    settlement="ApplicableHeaderTradeSettlement",
    totals="SpecifiedTradeSettlementHeaderMonetarySummation",
    order_id="IssuerAssignedID",
)
ZUGFERD_1 = _cii(
    header="HeaderExchangedDocument",
    agreement="ApplicableSupplyChainTradeAgreement",
    settlement="ApplicableSupplyChainTradeSettlement",
    totals="SpecifiedTradeSettlementMonetarySummation",
    order_id="ID",
)
SYNTAX_BY_ROOT = {
    "{urn:oasis:names:specification:ubl:schema:xsd:Invoice-2}Invoice": UBL,
    "{urn:oasis:names:specification:ubl:schema:xsd:CreditNote-2}CreditNote": replace(UBL, is_credit_note=True),
    "{urn:un:unece:uncefact:data:standard:CrossIndustryInvoice:100}CrossIndustryInvoice": CII,
    "{urn:ferd:CrossIndustryDocument:invoice:1p0}CrossIndustryDocument": ZUGFERD_1,
}
# The document types of UNTDID 1001 that EN 16931 lists as credit notes.
CREDIT_NOTE_CODES = {"81", "83", "261", "262", "296", "308", "381", "396", "420", "458", "502", "503", "532"}

DECIMAL = re.compile(r"[+-]?([0-9]{1,18}(\.[0-9]{0,10})?|\.[0-9]{1,10})")
MAX_FIELD_LENGTH = 1000


def is_xml(content: bytes) -> bool:
    """Whether a tag comes first, after any byte-order mark and white space."""
    return content.lstrip(b"\xef\xbb\xbf\xfe\xff\x00 \t\r\n").startswith(b"<")


def parse(name: str, content: bytes) -> Invoice:
    root = _document(content)
    syntax = SYNTAX_BY_ROOT[root.tag]
    supplier = _text(root, syntax.legal_name) or _text(root, syntax.trading_name)
    if not supplier:
        raise BadInput("It names no supplier.")
    number = _text(root, syntax.number)
    if not number:
        raise BadInput("It has no invoice number.")
    amount = _payable(root, syntax)
    is_credit_note = syntax.is_credit_note or _text(root, syntax.type_code) in CREDIT_NOTE_CODES
    return Invoice(
        file=name,
        supplier=supplier,
        number=number,
        order=_text(root, syntax.order) or None,
        currency=_currency(root, syntax),
        amount=money(-amount if is_credit_note else amount),
    )


def _document(content: bytes) -> Element:
    try:
        # An invoice has no use for a DTD, and without one no entity can be declared.
        root: Element = fromstring(content.lstrip(), forbid_dtd=True)
    except DefusedXmlException as error:
        raise BadInput("It has a DOCTYPE, which could declare entities.") from error
    except ParseError as error:
        raise BadInput(f"It is not well-formed XML: {error}.") from error
    except (LookupError, ValueError) as error:
        raise BadInput(f"Its encoding cannot be read: {error}.") from error
    if root.tag not in SYNTAX_BY_ROOT:
        namespace, _, tag = root.tag.lstrip("{").rpartition("}")
        raise BadInput(
            f"It is not an invoice or credit note in UBL or CII: its root element is {tag[:100]} "
            f"({namespace[:200] or 'no namespace'})."
        )
    return root


def _find(root: Element, path: str) -> list[Element]:
    return root.findall("/".join("{*}" + tag for tag in path.split("/")))


def _text(root: Element, path: str) -> str:
    found = _find(root, path)
    text = tidy(found[0].text or "") if found else ""
    if len(text) > MAX_FIELD_LENGTH:
        raise BadInput(f"Its {path.rpartition('/')[2]} is longer than {MAX_FIELD_LENGTH} characters.")
    return text


def _payable(root: Element, syntax: Syntax) -> Decimal:
    if len(_find(root, syntax.payable)) > 1:
        raise BadInput("It has more than one payable amount.")
    text = _text(root, syntax.payable)
    if not text:
        raise BadInput("It has no payable amount.")
    if not DECIMAL.fullmatch(text):
        raise BadInput(f"Its payable amount {text[:40]!r} is not a number such as 1234.50.")
    return Decimal(text)


def _currency(root: Element, syntax: Syntax) -> str:
    stated = [_text(root, syntax.currency)]
    stated += [amount.get("currencyID", "") for amount in _find(root, syntax.payable)]
    codes = sorted({code.strip().upper() for code in stated} - {""})
    if not codes:
        raise BadInput("It names no currency.")
    for code in codes:
        if not re.fullmatch("[A-Z]{3}", code):
            raise BadInput(f"Its currency {code[:40]!r} is not a code such as EUR.")
    if len(codes) > 1:
        raise BadInput(f"It gives two currencies for the payable amount: {' and '.join(codes)}.")
    return codes[0]
