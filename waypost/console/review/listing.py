"""Which requests the inbox shows, and in what order. All of it comes from the URL."""

import json
from datetime import datetime
from functools import cached_property
from typing import Any

from django.conf import settings
from django.db.models import BinaryField, Exists, F, Func, OuterRef, Q, QuerySet, Subquery, TextField, Value
from django.db.models.functions import Cast, Coalesce
from django.http import QueryDict

from waypost.approvals import roles
from waypost.approvals.models import Decision, Request
from waypost.console.counting import Count, count
from waypost.runs.masking import Mask
from waypost.runs.models import Run, SecretValue
from waypost.runs.state import blobs, secrets
from waypost.runs.text import clean

PENDING = Q(status=Request.Status.PENDING)
TABS = {"mine": "Mine", "overdue": "Overdue", "all": "All waiting", "decided": "Decided"}
FILTERS = {"agent": "run__agent", "tool": "tool", "currency": "currency"}
SORTS: dict[str, tuple[str, Any]] = {
    "due": ("Due soonest", F("due_at").asc()),
    "-amount": ("Largest amount", F("amount").desc(nulls_last=True)),
    "amount": ("Smallest amount", F("amount").asc(nulls_last=True)),
    "-asked": ("Newest", F("created_at").desc()),
    "asked": ("Oldest", F("created_at").asc()),
    "-decided": ("Last decided", F("closed_at").desc()),
}
# How far "next" looks for the request that it starts from, and the filters for values to offer.
HORIZON = 1000
HAS_SECRETS = Exists(SecretValue.objects.filter(tree=Coalesce(OuterRef("run__root"), OuterRef("run"))))


class Listing:
    def __init__(self, query: QueryDict, user: Any, now: datetime) -> None:
        self.tabs = {"mine": mine(user), "overdue": PENDING & Q(due_at__lte=now), "all": PENDING}
        self.tabs["decided"] = Q(closed_at__isnull=False)
        usual_tab = "mine" if roles.has_role(user, roles.REVIEWER) else "all"
        self.tab = query["tab"] if query.get("tab") in TABS else usual_tab
        self.sorts = {key: label for key, (label, _) in SORTS.items() if self.tab == "decided" or key != "-decided"}
        self.usual_sort = "-decided" if self.tab == "decided" else "due"
        self.sort = query["sort"] if query.get("sort") in self.sorts else self.usual_sort
        self.search = clean(query.get("q", "").strip(), 200)
        self.words = self.search.split()[:8]
        self.chosen = {name: clean(query.get(name, ""), 300) for name in FILTERS}

    @property
    def is_narrowed(self) -> bool:
        return bool(self.search or any(self.chosen.values()))

    def narrowed(self) -> QuerySet[Request]:
        """By search and filters, whatever the tab."""
        return self._matching.filter(~HAS_SECRETS | Q(id__in=self._match_when_masked)) if self.words else self._matching

    @cached_property
    def _matching(self) -> QuerySet[Request]:
        found = Request.objects.filter(**{FILTERS[name]: value for name, value in self.chosen.items() if value})
        found = found.alias(facts=Cast("evidence", TextField()), stored=_as_text("arguments"))
        return found.filter(*map(_mentions, self.words))

    @cached_property
    def _match_when_masked(self) -> list[Any]:
        """A match inside a secret must not count, or a search would give it away letter by letter."""
        rows = self._matching.filter(HAS_SECRETS).select_related("run").defer("run__input", "run__result", "schema")
        first = list(rows.order_by(F("closed_at").desc(nulls_first=True), "due_at")[:HORIZON])
        masks = secrets.masks(one.run_id for one in first)
        return [one.id for one in first if _shows(one, masks[one.run_id], self.words)]

    def requests(self, also: Q | None = None) -> QuerySet[Request]:
        wanted = self.tabs[str(self.tab)] | (also or Q())
        return self.narrowed().filter(wanted).order_by(SORTS[str(self.sort)][1], "created_at", "id")

    def waiting(self) -> dict[str, Count]:
        return {tab: count(self.narrowed().filter(self.tabs[tab]), "due_at") for tab in TABS if tab != "decided"}

    def choices(self) -> dict[str, list[str]]:
        """From the tab's first requests in its usual order, so that a long tab costs no more than a short one."""
        first = Request.objects.filter(self.tabs[str(self.tab)]).order_by(SORTS[self.usual_sort][1])[:HORIZON]
        agent = Subquery(Run.objects.filter(id=OuterRef("run_id")).values("agent"))  # A join may read every run.
        rows = set(first.annotate(agent=agent).values_list(*FILTERS))
        return {
            name: sorted({self.chosen[name], *(row[place] for row in rows)} - {""})
            for place, name in enumerate(FILTERS)
        }

    def after(self, current: Request) -> Any:
        """The id of the request that follows, going round at the end. None if there is no other."""
        ids = list(self.requests(also=Q(id=current.id)).values_list("id", flat=True)[:HORIZON])
        place = ids.index(current.id) if current.id in ids else -1
        return next((one for one in ids[place + 1 :] + ids if one != current.id), None)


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
    return wanted & ~Q(kind=Request.Kind.APPROVAL, run__submitted_by=user)


def _mentions(word: str) -> Q:
    found = Q(id__istartswith=word) | Q(run__id__istartswith=word)
    for field in ("summary", "tool", "run__agent", "run__key", "facts"):
        found |= Q(**{f"{field}__icontains": word})
    # Arguments that hold a secret are left out: a search would give it away letter by letter.
    return found | Q(secret=[], stored__icontains=_as_text(Value(word.encode(), BinaryField())))


def _shows(request: Request, mask: Mask, words: list[str]) -> bool:
    arguments = None if request.secret or blobs.pointee(bytes(request.arguments)) else request.shown_arguments
    free = [request.summary, request.run.key, request.evidence]
    shown = [mask.data(free), mask.data(arguments) if request.kind == Request.Kind.QUESTION else arguments]
    text = json.dumps([shown, request.tool, request.run.agent], ensure_ascii=False).lower()
    ids = (str(request.id), str(request.run_id))
    return all(word in text or any(id.startswith(word) for id in ids) for word in map(str.lower, words))


def _as_text(data: Any) -> Func:
    """Stored JSON need not be valid UTF-8, so bytes are compared in their escaped form."""
    return Func(data, Value("escape"), function="encode", output_field=TextField())
