"""The rule that gives each invoice its finding."""

from .records import Finding, Invoice, Kind, Orders, plain


def match(invoices: list[Invoice], orders: Orders) -> list[Finding]:
    first_files: dict[tuple[str, str], str] = {}
    findings = []
    for invoice in invoices:
        first = first_files.setdefault((invoice.supplier, invoice.number), invoice.file)
        order = orders.get(plain(invoice.supplier), {}).get(plain(invoice.order or ""))
        kind: Kind
        if first != invoice.file:
            kind = "duplicate"
        elif order is None:
            kind = "no_order"
        elif order.currency != invoice.currency:
            kind = "currency"
        elif order.amount != invoice.amount:
            kind = "amount"
        else:
            kind = "matched"
        findings.append(Finding(kind, invoice, order, first if kind == "duplicate" else None))
    return findings
