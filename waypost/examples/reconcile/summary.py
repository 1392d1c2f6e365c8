"""The result of a run."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from .folder import Listing
from .records import Finding, Invoice, SetAside


@dataclass(frozen=True)
class NotPosted:
    outcome: Literal["rejected", "timed_out", "failed"]
    reason: str


@dataclass(frozen=True)
class Summary:
    findings: dict[str, int]
    posted: int
    already_posted: int
    rejected: int
    timed_out: int
    not_posted: dict[str, str]
    set_aside: dict[str, str]
    missing_from_out: list[str]
    skipped_folders: list[str]


def summarise(
    listing: Listing,
    documents: list[Invoice | SetAside],
    findings: list[Finding],
    postings: dict[str, str | NotPosted],
    marks_before: set[str],
    marks_after: set[str],
) -> Summary:
    """`postings` holds, by file name, a mark of its row or the reason why it has none."""
    set_aside = [document for document in documents if isinstance(document, SetAside)]
    marks = {file: mark for file, mark in postings.items() if isinstance(mark, str)}
    refusals = {file: refusal for file, refusal in postings.items() if isinstance(refusal, NotPosted)}
    outcomes = Counter(refusal.outcome for refusal in refusals.values())
    counts = Counter([finding.kind for finding in findings] + ["set_aside" for _ in set_aside])
    present = set(marks.values()) & marks_after
    return Summary(
        findings=dict(sorted(counts.items())),
        posted=len(present - marks_before),
        already_posted=len(present & marks_before),
        rejected=outcomes["rejected"],
        timed_out=outcomes["timed_out"],
        not_posted={file: refusal.reason for file, refusal in refusals.items()},
        set_aside={document.file: document.reason for document in set_aside},
        missing_from_out=sorted(file for file, mark in marks.items() if mark not in present),
        skipped_folders=listing.folders,
    )
