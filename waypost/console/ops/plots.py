"""Bar plots over time, as numbers for an SVG that the server draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from waypost.console.ops.scale import Box

BAR_SHARE = 0.72
LOWEST = 3


@dataclass(frozen=True)
class Period:
    name: str
    title: str
    bucket: timedelta
    buckets: int

    def starts(self, now: datetime) -> list[datetime]:
        """Of each bucket, oldest first. The last holds the present."""
        current = now - timedelta(seconds=now.timestamp() % self.bucket.total_seconds())
        return [current.replace(microsecond=0) - self.bucket * back for back in reversed(range(self.buckets))]


PERIODS = {
    period.name: period
    for period in (
        Period("1h", "1 hour", timedelta(minutes=2), 30),
        Period("24h", "24 hours", timedelta(hours=1), 24),
        Period("7d", "7 days", timedelta(hours=6), 28),
        Period("30d", "30 days", timedelta(days=1), 30),
    )
}


@dataclass(frozen=True)
class Bar:
    box: Box
    size: float

    @property
    def y(self) -> str:
        return f"{100 - self.size:.1f}%"

    @property
    def height(self) -> str:
        return f"{self.size:.1f}%"


@dataclass(frozen=True)
class Plot:
    title: str
    figure: str
    caption: str
    top: str
    bars: list[Bar]


def plot(
    title: str,
    figure: str,
    caption: str,
    starts: list[datetime],
    values: Mapping[datetime, float],
    shown: Callable[[float], str],
    *,
    top: float = 0,
    kind: Callable[[float], str] = lambda value: "plain",
) -> Plot:
    """A bucket with no value gets no bar, and one with zero gets a low one."""
    top, slot = top or max(values.values(), default=0), 100 / len(starts)
    bars = []
    for place, start in enumerate(starts):
        if (value := values.get(start)) is not None:
            label = f"From {timezone.localtime(start):%d %b %H:%M %Z}: {shown(value)}"
            box = Box(slot * (place + (1 - BAR_SHARE) / 2), slot * BAR_SHARE, kind(value), label)
            bars.append(Bar(box, max(100 * value / top if top else 0, LOWEST)))
    return Plot(title, figure, caption, shown(top) if bars else "", bars)
