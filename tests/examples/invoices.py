"""Synthetic invoices and orders."""

import csv
import io
from decimal import Decimal
from xml.sax.saxutils import escape

from pypdf import PdfWriter

from waypost.examples.reconcile.records import Finding, Invoice

UBL = "urn:oasis:names:specification:ubl:schema:xsd:"
CII = "urn:un:unece:uncefact:data:standard:"
SUPPLIER = "Example Bolts Ltd"


def ubl(
    number="1", amount="100.00", *, supplier=SUPPLIER, trading="", order="", currency="EUR", root="Invoice", code=380
):
    reference = f"<cac:OrderReference><cbc:ID>{escape(order)}</cbc:ID></cac:OrderReference>" if order else ""
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<{root} xmlns="{UBL}{root}-2"
  xmlns:cac="{UBL}CommonAggregateComponents-2" xmlns:cbc="{UBL}CommonBasicComponents-2">
  <cbc:ID>{escape(number)}</cbc:ID>
  <cbc:{root}TypeCode>{code}</cbc:{root}TypeCode>
  <cbc:DocumentCurrencyCode>{currency}</cbc:DocumentCurrencyCode>
  {reference}
  <cac:AccountingSupplierParty><cac:Party>
    <cac:PartyName><cbc:Name>{escape(trading)}</cbc:Name></cac:PartyName>
    <cac:PartyLegalEntity><cbc:RegistrationName>{escape(supplier)}</cbc:RegistrationName></cac:PartyLegalEntity>
  </cac:Party></cac:AccountingSupplierParty>
  <cac:LegalMonetaryTotal>
    <cbc:PayableAmount currencyID="{currency}">{amount}</cbc:PayableAmount>
  </cac:LegalMonetaryTotal>
</{root}>
""".encode()


def cii(number="1", amount="100.00", *, supplier=SUPPLIER, trading="", order="", currency="EUR", code=380):
    """The line and the buyer have fields with the same names as those that count."""
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<rsm:CrossIndustryInvoice xmlns:rsm="{CII}CrossIndustryInvoice:100"
  xmlns="{CII}ReusableAggregateBusinessInformationEntity:100">
  <rsm:ExchangedDocument><ID>{escape(number)}</ID><TypeCode>{code}</TypeCode></rsm:ExchangedDocument>
  <rsm:SupplyChainTradeTransaction>
    <IncludedSupplyChainTradeLineItem><SpecifiedLineTradeAgreement>
      <BuyerOrderReferencedDocument><IssuerAssignedID>of a line</IssuerAssignedID></BuyerOrderReferencedDocument>
    </SpecifiedLineTradeAgreement></IncludedSupplyChainTradeLineItem>
    <ApplicableHeaderTradeAgreement>
      <SellerTradeParty>
        <Name>{escape(supplier)}</Name>
        <SpecifiedLegalOrganization>
          <TradingBusinessName>{escape(trading)}</TradingBusinessName>
        </SpecifiedLegalOrganization>
      </SellerTradeParty>
      <BuyerTradeParty><Name>The buyer</Name></BuyerTradeParty>
      <BuyerOrderReferencedDocument><IssuerAssignedID>{escape(order)}</IssuerAssignedID></BuyerOrderReferencedDocument>
    </ApplicableHeaderTradeAgreement>
    <ApplicableHeaderTradeSettlement>
      <InvoiceCurrencyCode>{currency}</InvoiceCurrencyCode>
      <SpecifiedTradeSettlementHeaderMonetarySummation>
        <GrandTotalAmount>999999.00</GrandTotalAmount>
        <DuePayableAmount>{amount}</DuePayableAmount>
      </SpecifiedTradeSettlementHeaderMonetarySummation>
    </ApplicableHeaderTradeSettlement>
  </rsm:SupplyChainTradeTransaction>
</rsm:CrossIndustryInvoice>
""".encode()


def zugferd_1(*arguments, **fields):
    renamed = {
        f"{CII}CrossIndustryInvoice:100": "urn:ferd:CrossIndustryDocument:invoice:1p0",
        "CrossIndustryInvoice": "CrossIndustryDocument",
        "HeaderTrade": "SupplyChainTrade",
        "HeaderMonetary": "Monetary",
        "rsm:Exchanged": "rsm:HeaderExchanged",
        "rsm:SupplyChain": "rsm:SpecifiedSupplyChain",
        "IssuerAssignedID": "ID",
    }
    content = cii(*arguments, **fields)
    for new, old in renamed.items():
        content = content.replace(new.encode(), old.encode())
    return content


def pdf(attachments, password=None):
    writer, file = PdfWriter(), io.BytesIO()
    writer.add_blank_page(595, 842)
    for name, content in attachments.items():
        writer.add_attachment(name, content)
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(file)
    return file.getvalue()


def finding(file="a.xml", amount="12.50", *, supplier=SUPPLIER, number="1"):
    return Finding("no_order", Invoice(file, supplier, number, None, "EUR", Decimal(amount)))


def rows(out, encoding="utf-8-sig", delimiter=","):
    if not out.exists():
        return []
    with out.open(newline="", encoding=encoding, errors="replace") as file:
        return list(csv.DictReader(file, delimiter=delimiter))
