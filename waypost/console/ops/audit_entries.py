"""Events with what they are about: a decision with its request, an effect with its approval. And their search."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast, Concat

from waypost.approvals import search
from waypost.approvals.models import Request
from waypost.console.ops import approvers, narration
from waypost.console.review.rows import with_details
from waypost.runs.masking import Mask
from waypost.runs.models import Event
from waypost.runs.state import secrets


@dataclass(frozen=True)
class Entry:
    event: Event
    request: Request | None
    approved_by: str = ""

    @property
    def sentence(self) -> str:
        return (self.request.summary or f"Call {self.request.tool}") if self.request else ""

    @property
    def amount(self) -> Decimal | None:
        """A pruned run's decisions keep it themselves."""
        archived = self.event.kind == "decision.archived" and self.event.data.get("amount")
        return self.request.amount if self.request else Decimal(archived) if archived else None

    @property
    def currency(self) -> str:
        return self.request.currency if self.request else self.event.data.get("currency", "")

    def shows(self, terms: Sequence[search.Term], mask: Mask) -> bool:
        """Once masked, so that a search cannot confirm a guess at a secret."""
        event = self.event
        own = [narration.headline(event), event.kind, event.key, event.actor, event.data]
        text = json.dumps(mask.data(own), ensure_ascii=False).lower()
        rest = [term for term in terms if term.text.lower() not in text]
        return not rest or (self.request is not None and search.shown_in(self.request, rest, mask) == rest)


def mentioning(events: QuerySet[Event], terms: Sequence[search.Term]) -> QuerySet[Event]:
    """Those that may show all the terms. `entries` has the last word."""
    events = events.alias(text=Cast("data", TextField()), call=_call("key"))
    indexed = Request.objects.filter(Q(status=Request.Status.PENDING) | Q(closed_at__isnull=False))
    for term in terms:
        calls = indexed.filter(search.matching([term])).annotate(call=_call("step_key")).values("call")
        found = Q(kind__in=[kind for kind, said in narration.SENTENCES.items() if term.text.lower() in said.lower()])
        found |= (Q(kind__startswith="approval.") | Q(kind__startswith="effect.")) & Q(call__in=calls)
        for column in ("kind", "key", "actor", "text"):
            found |= Q(**{f"{column}__icontains": term.text})
        events = events.filter(found)
    return events


def _call(key: str) -> Concat:
    return Concat(Cast("run_id", TextField()), key, output_field=TextField())


def entries(events: Sequence[Event], terms: Sequence[search.Term] = ()) -> list[Entry]:
    """In a fixed number of queries."""
    named = [event.data["request"] for event in events if event.kind.startswith("approval.")]
    requests = {str(one.id): one for one in with_details(Request.objects.filter(id__in=named)).defer("schema")}
    approvals = approvers.of_calls((one.run_id, one.key) for one in events if one.kind.startswith("effect."))
    found = []
    for event in events:
        approval = approvals.get((event.run_id, event.key)) if event.kind.startswith("effect.") else None
        if approval and event.at >= (approval.request.closed_at or event.at):
            found.append(Entry(event, approval.request, approval.names))
        else:
            found.append(Entry(event, requests.get(event.data.get("request", ""))))
    masks = secrets.masks(event.run_id for event in events if terms)
    return [entry for entry in found if not terms or entry.shows(terms, masks[entry.event.run_id])]
