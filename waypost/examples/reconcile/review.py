"""What a reviewer sees of a posting: the invoice beside its order, and the file that it came from."""

from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

from waypost import Artifact, Description

from . import folder
from .errors import BadInput
from .records import Finding

# Set by the agent. As an argument of the posting it would be part of what replay and `once` compare.
inbox: ContextVar[Path] = ContextVar("inbox")


def describe(out: Path, finding: Finding) -> Description:
    invoice, order = finding.invoice, finding.order
    evidence: dict[str, dict[str, Artifact | str]] = {
        "Invoice": {
            "Supplier": invoice.supplier,
            "Order number": invoice.order or "None given",
            "Currency": invoice.currency,
            "Amount": f"{invoice.amount:,}",
            "Invoice number": invoice.number,
            "File": _file(invoice.file),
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


def _file(name: str) -> Artifact | str:
    """An edit is described outside the run. There its name is enough to keep the file of the original request."""
    with suppress(LookupError, BadInput):
        return Artifact.create(folder.read(inbox.get(), name), name=name[-200:])
    return name[-200:]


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
