"""Reads requests in an order, from any place in it, at a cost that does not grow with their number."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any
from uuid import UUID

from django.db.models import F, Q, QuerySet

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

    def _ids(self, requests: QuerySet[Request], most: int) -> Iterator[UUID]:
        if self.terms is None:
            yield from requests.values_list("id", flat=True)[:most]
            return
        # A common word is found sooner by reading on, and a rare one by the index.
        matches = search.matching(self.terms)
        read = list(requests.annotate(matches=matches).values_list("id", "run_id", "matches")[:HORIZON])
        yield from self._shown(early := [(id, run) for id, run, is_match in read if is_match])
        if len(read) == HORIZON:
            found = requests.filter(matches).values_list("id", "run_id")[:HORIZON]
            yield from self._shown([one for one in found if one not in early])

    def _shown(self, matches: list[tuple[UUID, UUID]]) -> Iterator[UUID]:
        """Those that do not owe their match to a secret."""
        for start in range(0, len(matches), BATCH):
            batch = dict(matches[start : start + BATCH])
            masks = secrets.masks(run for id, run in batch.items() if id not in self._is_shown)
            self._is_shown |= {id: not masks[run] for id, run in batch.items() if id not in self._is_shown}
            doubtful = [id for id, run in batch.items() if masks[run] and not self._is_shown[id]]
            for request in with_details(Request.objects.filter(id__in=doubtful)).defer("schema", "answer"):
                shown = search.shown_in(request, self.terms or (), masks[request.run_id])
                self._is_shown[request.id] = shown == self.terms
            yield from (id for id in batch if self._is_shown[id])
