"""Maps a run's time to the width of its timeline: to scale while it worked, with long idle stretches folded."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from waypost.console.tags import duration

Span = tuple[datetime, datetime]

SHORTEST_FOLD = timedelta(seconds=1)
# In hundredths of the width.
FOLD_WIDTH, ALL_FOLDS_WIDTH, THINNEST = 9, 45, 0.4
LABELLED_WIDTH = 6


@dataclass(frozen=True)
class Box:
    """A stretch of the width, in hundredths."""

    left: float
    size: float
    kind: str = ""
    label: str = ""

    @property
    def x(self) -> str:
        return f"{self.left:.2f}%"

    @property
    def width(self) -> str:
        return f"{self.size:.2f}%"

    @property
    def middle(self) -> str:
        return f"{self.left + self.size / 2:.2f}%"


def length(spans: Iterable[Span]) -> timedelta:
    return sum((end - start for start, end in spans), timedelta(0))


def without(span: Span, holes: Iterable[Span]) -> list[Span]:
    """What is left of the span outside the holes."""
    (start, end), left = span, []
    for hole_start, hole_end in sorted(holes):
        if hole_start >= end:
            break
        if hole_start > start:
            left.append((start, hole_start))
        start = max(start, hole_end)
    return [*left, (start, end)] if start < end else left


class Scale:
    def __init__(self, whole: Span, idle: list[Span]) -> None:
        """`idle` are the stretches of `whole` in which no worker had the run, in order."""
        self.worked = length([whole]) - length(idle)
        folded = [span for span in idle if length([span]) > max(SHORTEST_FOLD, self.worked / 4)]
        fold_width = min(FOLD_WIDTH, ALL_FOLDS_WIDTH / len(folded)) if folded else 0
        to_scale = (length([whole]) - length(folded)).total_seconds()
        per_second = (100 - fold_width * len(folded)) / to_scale if to_scale else 0
        self._times, self._places = [whole[0]], [0.0]
        self.folds: list[Box] = []
        for start, end in folded:
            left = self._places[-1] + (start - self._times[-1]).total_seconds() * per_second
            self._times += [start, end]
            self._places += [left, left + fold_width]
            # Only the first unit of "2 h 30 min" fits.
            label = " ".join(duration(end - start).split()[:2]) if fold_width >= LABELLED_WIDTH else ""
            self.folds.append(Box(left, fold_width, label=label))
        self._times.append(whole[1])
        self._places.append(100)

    def place(self, moment: datetime) -> float:
        after = bisect_right(self._times, moment)
        if after in (0, len(self._times)):
            return 100 if after else 0
        share = (moment - self._times[after - 1]) / (self._times[after] - self._times[after - 1])
        return self._places[after - 1] + share * (self._places[after] - self._places[after - 1])

    def box(self, span: Span, kind: str, label: str = "") -> Box:
        left = min(self.place(span[0]), 100 - THINNEST)
        return Box(left, max(self.place(span[1]) - left, THINNEST), kind, label)
