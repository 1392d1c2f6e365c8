"""What a reviewer sees of a posting: the invoice beside its order."""

from pathlib import Path

from waypost import Description

from .records import Finding


def describe(out: Path, finding: Finding) -> Description:
    invoice, order = finding.invoice, finding.order
    evidence = {
        "Invoice": {
            "Supplier": invoice.supplier,
            "Order number": invoice.order or "None given",
            "Currency": invoice.currency,
            "Amount": f"{invoice.amount:,}",
            "Invoice number": invoice.number,
            "File": invoice.file,
        },
        "Order": {"Order number": "No such order" if invoice.order else "None given"},
    }
    if order:
        evidence["Order"] = {
            "Supplier": invoice.supplier,
            "Order number": invoice.order or "",
            "Currency": order.currency,
            "Amount": f"{order.amount:,}",
        }
    return Description(
        summary=f"Post invoice {invoice.number} from {invoice.supplier} to {out.name}: {_reason(finding)}",
        amount=invoice.amount,
        currency=invoice.currency,
        evidence=evidence,
    )


def _reason(finding: Finding) -> str:
    """From the figures and not from the kind, since an edit may have changed either."""
    invoice, order = finding.invoice, finding.order
    if finding.duplicate_of:
        return f"it repeats {finding.duplicate_of}"
    if order is None:
        return f"there is no order {invoice.order}" if invoice.order else "it names no order"
    if invoice.currency != order.currency:
        return f"the order is in {order.currency}"
    if invoice.amount == order.amount:
        return f"it agrees with the order, and is posted with the finding {finding.kind}"
    difference = invoice.amount - order.amount
    return f"it is {abs(difference):,} {order.currency} {'over' if difference > 0 else 'under'} the order"
