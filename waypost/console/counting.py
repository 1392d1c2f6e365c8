"""Counts that stop early, so that a page costs the same however much is waiting."""

from dataclasses import dataclass

from django.db.models import QuerySet

COUNT_CAP = 1000


@dataclass(frozen=True)
class Count:
    """A count that was cut off just above its cap, which is COUNT_CAP unless it has its own."""

    value: int
    cap: int | None = None

    def __bool__(self) -> bool:
        return self.value > 0

    def __str__(self) -> str:
        cap = self.cap or COUNT_CAP
        return f"{cap:,}+" if self.value > cap else f"{self.value:,}"


def count(rows: QuerySet, *along: str) -> Count:
    """`along` names the order of an index, which keeps PostgreSQL from walking the table to find the first rows."""
    return Count(rows.order_by(*along).values("pk")[: COUNT_CAP + 1].count())
