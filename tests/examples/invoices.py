"""Synthetic invoices and orders."""

import csv
from decimal import Decimal
from xml.sax.saxutils import escape

from waypost.examples.reconcile.records import Finding, Invoice

UBL = "urn:oasis:names:specification:ubl:schema:xsd:"
SUPPLIER = "Example Bolts Ltd"


def ubl(number="1", amount="100.00", *, supplier=SUPPLIER, trading="", order="", currency="EUR", root="Invoice"):
    reference = f"<cac:OrderReference><cbc:ID>{escape(order)}</cbc:ID></cac:OrderReference>" if order else ""
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<{root} xmlns="{UBL}{root}-2"
  xmlns:cac="{UBL}CommonAggregateComponents-2" xmlns:cbc="{UBL}CommonBasicComponents-2">
  <cbc:ID>{escape(number)}</cbc:ID>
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


def finding(file="a.xml", amount="12.50", *, supplier=SUPPLIER, number="1"):
    return Finding("no_order", Invoice(file, supplier, number, None, "EUR", Decimal(amount)))


def rows(out, encoding="utf-8-sig", delimiter=","):
    if not out.exists():
        return []
    with out.open(newline="", encoding=encoding, errors="replace") as file:
        return list(csv.DictReader(file, delimiter=delimiter))
