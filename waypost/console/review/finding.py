"""Reads requests in an order, from any place in it, at a cost that does not grow with their number."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any
from uuid import UUID

from django.db.models import Case, F, Q, QuerySet, When

from waypost.approvals import search
from waypost.approvals.models import Request
from waypost.console.review.rows import with_details
from waypost.runs.state import secrets

# How many requests a search reads in order before it turns to the index, and how many it then takes from that.
HORIZON = 1000
BATCH = 51


@dataclass(frozen=True)
class Order:
    title: str
    field: str
    descending: bool = False

    @property
    def columns(self) -> tuple[Any, ...]:
        """As its index has them."""
        first = (
            F(self.field).desc(nulls_last=self.field == "amount" or None) if self.descending else F(self.field).asc()
        )
        return first, "created_at", "id"

    def beyond(self, place: Request, *, backwards: bool = False) -> list[Q]:
        """What follows that request, in stretches that an index can each go straight to."""
        value, later = getattr(place, self.field), "lt" if backwards else "gt"
        ties = Q(**{self.field: value, f"created_at__{later}e": place.created_at})
        ties &= Q(**{f"created_at__{later}": place.created_at}) | Q(**{f"id__{later}": place.id})
        if value is None:
            return [ties, Q(**{f"{self.field}__isnull": False})] if backwards else [ties]
        further = Q(**{f"{self.field}__{'lt' if self.descending != backwards else 'gt'}": value})
        return [ties, further, Q(amount=None)] if self.field == "amount" and not backwards else [ties, further]


class Finder:
    def __init__(self, typed: str) -> None:
        self.terms = search.terms(typed) if typed else None
        self._is_shown: dict[UUID, bool] = {}

    def first(self, most: int, stretches: list[QuerySet[Request]]) -> list[UUID]:
        return list(islice((id for requests in stretches for id in self._ids(requests, most)), most))

    def count(self, most: int, requests: QuerySet[Request]) -> int:
        """Up to `most`. The matches that were found for a page or for another tab are often enough."""
        known = [id for id, is_shown in self._is_shown.items() if is_shown]
        if len(known) >= most and requests.filter(id__in=known).count() >= most:
            return most
        return len(self.first(most, [requests]))

    def _ids(self, requests: QuerySet[Request], most: int) -> Iterator[UUID]:
        if self.terms is None:
            yield from requests.values_list("id", flat=True)[:most]
            return
        # A common word is found sooner by reading on, and a rare one by the index.
        matches = search.matching(self.terms)
        read = list(requests.values_list(Case(When(matches, then="id")), flat=True)[:HORIZON])
        yield from self._shown([id for id in read if id])
        if len(read) == HORIZON:
            found, early = requests.filter(matches).values_list("id", flat=True)[:HORIZON], set(read)
            yield from self._shown([id for id in found if id not in early])

    def _shown(self, matches: list[UUID]) -> Iterator[UUID]:
        """Those that do not owe their match to a secret."""
        for start in range(0, len(matches), BATCH):
            batch = matches[start : start + BATCH]
            runs = dict(Request.objects.filter(id__in=set(batch) - set(self._is_shown)).values_list("id", "run_id"))
            masks = secrets.masks(runs.values())
            self._is_shown |= {id: not masks[run] for id, run in runs.items()}
            doubtful = [id for id, run in runs.items() if masks[run]]
            for request in with_details(Request.objects.filter(id__in=doubtful)).defer("schema", "answer"):
                shown = search.shown_in(request, self.terms or (), masks[request.run_id])
                self._is_shown[request.id] = shown == self.terms
            yield from (id for id in batch if self._is_shown.get(id))
