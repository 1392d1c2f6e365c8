"""Counts that stop early, so that a page costs the same however much is waiting."""

from dataclasses import dataclass
from functools import cached_property

from django.core.paginator import Page, Paginator
from django.db.models import QuerySet

COUNT_CAP = 1000


@dataclass(frozen=True)
class Count:
    """A count that was cut off just above COUNT_CAP."""

    value: int

    def __bool__(self) -> bool:
        return self.value > 0

    def __str__(self) -> str:
        return f"{COUNT_CAP:,}+" if self.value > COUNT_CAP else f"{self.value:,}"


def count(rows: QuerySet, *along: str) -> Count:
    """`along` names the order of an index, which keeps PostgreSQL from walking the table to find the first rows."""
    return Count(rows.order_by(*along).values("pk")[: COUNT_CAP + 1].count())


class _NearPaginator(Paginator):
    def __init__(self, rows: QuerySet, size: int, horizon: int) -> None:
        super().__init__(rows, size)
        self._first, self._horizon = rows.values("pk")[:horizon], horizon

    @cached_property
    def count(self) -> int:
        return self._first.count()

    @property
    def has_more(self) -> bool:
        return self.count == self._horizon


def page_of(rows: QuerySet, size: int, number: str) -> Page:
    """Rows are counted only up to COUNT_CAP past the start of the page. Any number gives the nearest page."""
    wanted = max(int(number), 1) if number.isdecimal() and len(number) < 10 else 1
    return _NearPaginator(rows, size, (wanted - 1) * size + COUNT_CAP).get_page(wanted)
