"""Which requests the inbox shows, and in what order. All of it comes from the URL."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.http import QueryDict

from waypost.approvals import roles
from waypost.approvals.models import Decision, Request
from waypost.console.counting import Count, count
from waypost.console.review.finding import HORIZON, Finder, Order
from waypost.runs import labels
from waypost.runs.errors import Refused
from waypost.runs.models import Run
from waypost.runs.text import clean

SEARCH_COUNT_CAP = 50
PENDING = Q(status=Request.Status.PENDING)
TABS = {"mine": "Mine", "overdue": "Overdue", "all": "All waiting", "decided": "Decided"}
FILTERS = {"tenant": "tenant", "agent": "run__agent", "tool": "tool", "currency": "currency"}
SORTS = {
    "due": Order("Due soonest", "due_at"),
    "-amount": Order("Largest amount", "amount", descending=True),
    "amount": Order("Smallest amount", "amount"),
    "-asked": Order("Newest", "created_at", descending=True),
    "asked": Order("Oldest", "created_at"),
    "-decided": Order("Last decided", "closed_at", descending=True),
}


@dataclass(frozen=True)
class Page:
    ids: list[UUID]
    has_previous: bool
    has_next: bool


class Listing:
    def __init__(self, query: QueryDict, user: Any, now: datetime) -> None:
        self.query = query
        self.tabs = {"mine": mine(user), "overdue": PENDING & Q(due_at__lte=now), "all": PENDING}
        self.tabs["decided"] = Q(closed_at__isnull=False)
        usual_tab = "mine" if roles.has_role(user, roles.REVIEWER) else "all"
        self.tab = str(query["tab"]) if query.get("tab") in TABS else usual_tab
        self.sorts = {key: order.title for key, order in SORTS.items() if self.tab == "decided" or key != "-decided"}
        self.usual_sort = "-decided" if self.tab == "decided" else "due"
        self.sort = str(query["sort"]) if query.get("sort") in self.sorts else self.usual_sort
        self.search = clean(query.get("q", "").strip(), 200)
        self.chosen = {name: clean(query.get(name, ""), 300) for name in FILTERS}
        self.label, self.bad_label = query.get("label", "").strip(), ""
        try:
            self._labelled = labels.having(labels.parsed([self.label] if self.label else []), "run__labels")
        except Refused as error:
            self._labelled, self.bad_label = Q(pk__in=[]), str(error)
        self._finder = Finder(self.search)

    @property
    def is_narrowed(self) -> bool:
        return bool(self.search or self.label or any(self.chosen.values()))

    def _filtered(self, tab: str, sort: str) -> QuerySet[Request]:
        filters = {FILTERS[name]: value for name, value in self.chosen.items() if value}
        return Request.objects.filter(self.tabs[tab], self._labelled, **filters).order_by(*SORTS[sort].columns)

    def _beyond(self, place: Request | None, most: int, *, backwards: bool = False) -> list[UUID]:
        requests = self._filtered(self.tab, self.sort)
        stretches = SORTS[self.sort].beyond(place, backwards=backwards) if place else [Q()]
        requests = requests.reverse() if backwards else requests
        return self._finder.first(most, [requests.filter(stretch) for stretch in stretches])

    def page(self, size: int) -> Page:
        """It starts after one request or ends before one, so none is passed over while others are decided."""
        if end := self._named("before"):
            ids = self._beyond(end, size + 1, backwards=True)
            if len(ids) > size:
                return Page(ids[:size][::-1], has_previous=True, has_next=True)
        elif (start := self._named("after")) and (ids := self._beyond(start, size + 1)):
            return Page(ids[:size], has_previous=True, has_next=len(ids) > size)
        ids = self._beyond(None, size + 1)
        return Page(ids[:size], has_previous=False, has_next=len(ids) > size)

    def _named(self, parameter: str) -> Request | None:
        with suppress(ValueError):
            id = UUID(self.query.get(parameter, ""))
            return Request.objects.only(SORTS[self.sort].field, "created_at").filter(id=id).first()
        return None

    def waiting(self) -> dict[str, Count]:
        return {tab: self._count(self._filtered(tab, "due")) for tab in TABS if tab != "decided"}

    def _count(self, requests: QuerySet[Request]) -> Count:
        """A search checks each match that it counts, so it stops sooner."""
        if self.search:
            return Count(self._finder.count(SEARCH_COUNT_CAP + 1, requests), SEARCH_COUNT_CAP)
        return count(requests, "due_at")

    def choices(self) -> dict[str, list[str]]:
        """From the tab's first requests in its usual order, so that a long tab costs no more than a short one."""
        first = Request.objects.filter(self.tabs[self.tab]).order_by(SORTS[self.usual_sort].columns[0])[:HORIZON]
        agent = Subquery(Run.objects.filter(id=OuterRef("run_id")).values("agent"))  # A join may read every run.
        rows = set(first.annotate(agent=agent).values_list(*FILTERS))
        found = {
            name: sorted({self.chosen[name], *(row[place] for row in rows)} - {""})
            for place, name in enumerate(FILTERS)
        }
        return {name: values for name, values in found.items() if values or name != "tenant"}

    def after(self, current: Request) -> UUID | None:
        """The id of the request that follows, going round at the end. None if there is no other."""
        return next((id for id in self._beyond(current, 1) or self._beyond(None, 1) if id != current.id), None)


def mine(user: Any) -> Q:
    """Pending requests that this user may approve or answer, and has not yet. It mirrors `decisions.obstacle`."""
    if not roles.has_role(user, roles.REVIEWER):
        return Q(pk__in=[])
    groups = sorted(roles.groups_of(user))
    addressed = Q(escalated_to__has_any_keys=groups)
    for group in ("", *groups):
        addressed |= Q(requirements__contains=[{"group": group}])
    voted = Decision.objects.filter(request=OuterRef("pk"), user=user, verdict=Decision.Verdict.APPROVE)
    wanted = PENDING & addressed & ~Q(Exists(voted))
    if settings.WAYPOST_ALLOW_SELF_APPROVAL:
        return wanted
    # PostgreSQL hashes this once. A join looks up each request's run, and an anti-join crawls on stale statistics.
    own = Run.objects.filter(id=OuterRef("run"), submitted_by=user)
    return wanted & ~Q(Exists(own), kind=Request.Kind.APPROVAL)
