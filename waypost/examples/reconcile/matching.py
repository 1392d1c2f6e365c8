"""The rule that gives each invoice its finding."""

from .records import Finding, Invoice, Kind, Order, Orders, plain


def match(invoices: list[Invoice], orders: Orders) -> list[Finding]:
    first_files: dict[tuple[str, str], str] = {}
    findings = []
    for invoice in invoices:
        first = first_files.setdefault((invoice.supplier, invoice.number), invoice.file)
        order = order_of(invoice, orders)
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


def order_of(invoice: Invoice, orders: Orders) -> Order | None:
    return orders.get(plain(invoice.supplier), {}).get(plain(invoice.order or ""))


def named_in(findings: list[Finding], orders: Orders) -> Orders:
    """Only the orders that these findings' invoices name."""
    named: Orders = {}
    for finding in findings:
        if order := order_of(finding.invoice, orders):
            named.setdefault(finding.invoice.supplier, {})[finding.invoice.order or ""] = order
    return named
