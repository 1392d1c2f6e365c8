"""Match a folder of invoices against purchase orders, and post each difference to accounting once.

The modules beside this one parse, match and write files. They raise `BadInput`, a `DoNotRetry`, for
what only a person can fix, and `Retry` when a write has surely not happened. This agent is loaded
beside yours, so its steps, sources and tools take names with a prefix.
"""

from pathlib import Path

from waypost import (
    ABSENT,
    Artifact,
    Fixed,
    Rejected,
    Retry,
    StepFailed,
    TimedOut,
    agent,
    each,
    idempotency_key,
    progress,
    source,
    step,
    tool,
)

from . import accounting, folder, formats, mail, matching, purchase_orders, reading, review
from .errors import BadInput
from .records import Finding, Invoice, Orders, SetAside
from .summary import NotPosted, Summary, summarise

APPROVAL_FROM = 10_000


@agent(version=1)
def reconcile(inbox: Path, orders: Path, out: Path, mail_to: mail.Address = "accounts@localhost") -> Summary:
    """Match invoices against purchase orders, and post each difference to a CSV queue."""
    review.inbox.set(inbox)
    known_orders = read_orders(orders)
    listing = list_inbox(inbox, ignore=[orders, out])
    hashes = hash_invoices(inbox, listing.files)
    out = check_queue(out)
    marks_before = read_queue(out)

    def extract(name: str) -> Invoice | SetAside:
        found = extract_invoice(inbox, name, hashes[name])
        return reading.read(name, found) if isinstance(found, Artifact) else found

    documents = each(listing.files, extract, key=str)
    findings = match_invoices([one for one in documents if isinstance(one, Invoice)], known_orders)
    confirm_orders(orders, findings)
    watch_orders(orders, findings)
    differences = [finding for finding in findings if finding.kind != "matched"]
    postings: dict[str, str | NotPosted] = {}

    # Each posting is a branch, so one that waits for approval holds up no other.
    def post(finding: Finding) -> None:
        file, mark = finding.invoice.file, accounting.mark(finding)
        try:
            postings[file] = mark if mark in marks_before else post_finding(out, finding)
        except Rejected as error:
            postings[file] = NotPosted("rejected", str(error))
        except TimedOut as error:
            postings[file] = NotPosted("timed_out", str(error))
        except StepFailed as error:
            postings[file] = NotPosted("failed", str(error))
        progress(len(postings), len(differences))

    each(differences, post, key=lambda finding: finding.invoice.file)

    summary = summarise(listing, documents, findings, postings, marks_before, marks_after=read_queue(out))
    mail_summary(mail_to, out, summary)
    return summary


# Sources are read again after every wait or crash, and a difference blocks the run.
@source(name="reconcile.watch_orders")
def watch_orders(orders: Path, findings: list[Finding]) -> Orders:
    return matching.named_in(findings, purchase_orders.read(orders))


@source(name="reconcile.hash_invoices")
def hash_invoices(inbox: Path, names: list[str]) -> dict[str, str]:
    return {name: folder.fingerprint(inbox, name) for name in names}


# These keep their first answer, which leaves a new file or an unrelated order for the next run.
@source(name="reconcile.read_orders", on_change="keep")
def read_orders(orders: Path) -> Orders:
    return purchase_orders.read(orders)


@source(name="reconcile.list_inbox", on_change="keep")
def list_inbox(inbox: Path, ignore: list[Path]) -> folder.Listing:
    return folder.scan(inbox, ignore=ignore)


# Steps change nothing outside, so one that was interrupted is simply run again. `rehearse` takes those that are
# read_only from the record, since the files have moved on, and tries the others.
@step(name="reconcile.check_queue", read_only=True)
def check_queue(out: Path) -> Path:
    return accounting.check(out)


@step(name="reconcile.read_queue", read_only=True)
def read_queue(out: Path) -> set[str]:
    return accounting.marks(out)


@step(name="reconcile.extract_invoice")
def extract_invoice(inbox: Path, name: str, fingerprint: str) -> Invoice | SetAside | Artifact:
    if folder.fingerprint(inbox, name) != fingerprint:
        raise Retry(f"{name} has changed since this run first saw it.")
    try:
        return formats.extract(name, folder.read(inbox, name))
    except BadInput as error:
        return SetAside(name, reason=str(error))


@step(name="reconcile.match_invoices")
def match_invoices(invoices: list[Invoice], orders: Orders) -> list[Finding]:
    return matching.match(invoices, orders)


@step(name="reconcile.confirm_orders", read_only=True)
def confirm_orders(orders: Path, findings: list[Finding]) -> None:
    """Reading the invoices can take long, and nothing has watched the orders meanwhile."""
    try:
        current = purchase_orders.read(orders)
    except BadInput as error:
        raise Retry(str(error)) from error
    for finding in findings:
        invoice = finding.invoice
        if matching.order_of(invoice, current) != finding.order:
            raise Retry(f"Order {invoice.order} of {invoice.supplier} has changed since this run first saw it.")


# The queue would take the same row twice. After a crash, the look-up tells whether it is there.
@tool(
    name="reconcile.post_finding",
    lookup=lambda call: accounting.find(**call.arguments) or ABSENT,
    timeout=5,
    settle=1,
    once=lambda out, finding: (out, finding.invoice.file),
    approval=lambda out, finding: abs(finding.invoice.amount) >= APPROVAL_FROM,
    describe=review.describe,
)
def post_finding(out: Fixed[Path], finding: Finding) -> str:
    """Add a finding to the accounting queue."""
    memo = idempotency_key()
    earlier = accounting.memos_of(out, finding.invoice.file)
    if not earlier:
        accounting.append(out, finding, memo=memo)
    elif memo not in earlier:  # `once` knows only the rows that this database posted.
        raise BadInput(f"{out.name} already has a row for a file of this name. If this is another invoice, rename it.")
    return memo


# A sent mail cannot be looked up. If this is interrupted, a person says whether it arrived.
@tool(name="reconcile.mail_summary")
def mail_summary(to: str, out: Path, summary: Summary) -> None:
    """Mail the result of the run."""
    mail.send(to, out, summary)
