"""What a crash test found."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from waypost.display import text
from waypost.display.text import in_words

SHOWN = 3


class Verdict(StrEnum):
    SAME = "same"
    NEEDS_A_PERSON = "needs_a_person"
    NOT_REACHED = "not_reached"
    DIFFERS = "differs"


@dataclass(frozen=True)
class Row:
    call: str
    fault: str
    verdict: str
    differences: list[str]
    notes: list[str]


@dataclass(frozen=True)
class CrashReport:
    agent: str
    windows: list[Row]
    possible: int
    # None unless the windows are a sample.
    seed: int | None
    world_compared: bool
    not_compared: list[str]
    seconds: float

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def failures(self) -> list[Row]:
        return [row for row in self.windows if row.verdict == Verdict.DIFFERS]

    def as_json(self) -> dict[str, Any]:
        return {"ok": self.ok} | asdict(self)

    def lines(self) -> Iterator[str]:
        yield from text.table(
            ("CALL", "FAULT", "VERDICT", "DETAIL"), [one for row in self.windows for one in _cells(row)]
        )
        yield ""
        if self.not_compared:
            more = f" and {len(self.not_compared) - SHOWN} more" if len(self.not_compared) > SHOWN else ""
            yield f"Not compared, since they differ even with no fault: {', '.join(self.not_compared[:SHOWN])}{more}."
        if not self.world_compared:
            yield "The outside world was not compared, so a repeated write may have gone unseen. A read hook shows it."
        counts = Counter(row.verdict for row in self.windows)
        tally = ", ".join(f"{counts[verdict]} {in_words(verdict)}" for verdict in Verdict if counts[verdict])
        of = "" if self.seed is None else f" of {self.possible} (seed {self.seed})"
        ending = "PASSED" if self.ok else "FAILED"
        yield f"{ending}: {self.agent}, {len(self.windows)} windows{of} in {self.seconds:.1f} s: {tally}."

    def __str__(self) -> str:
        return "\n".join(self.lines())


class CrashtestFailed(AssertionError):
    """A fault changed what the agent did. The message is the table, and `report` has the same as data."""

    report: CrashReport

    def __init__(self, report: CrashReport) -> None:
        cause = "This release" if report.failures[0].fault == "saved_reference" else "A fault"
        super().__init__(f"{cause} changed what {report.agent} did.\n{report}")
        self.report = report


def _cells(row: Row) -> Iterator[tuple[str, str, str, str]]:
    hidden = len(row.differences) - SHOWN
    first, *rest = row.differences[:SHOWN] + [f"and {hidden} more"] * (hidden > 0) + row.notes or [""]
    verdict = "DIFFERS" if row.verdict == Verdict.DIFFERS else in_words(row.verdict)
    yield row.call or "(whole run)", in_words(row.fault), verdict, first
    yield from (("", "", "", line) for line in rest)
