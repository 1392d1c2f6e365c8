"""A request as one user sees it at one moment."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal, localcontext
from functools import cached_property
from typing import Any

from django.db.models import Prefetch, QuerySet

from waypost.approvals import decisions
from waypost.approvals.models import Decision, Request
from waypost.console.review.outcomes import Outcome, outcomes
from waypost.display.values import in_a_line
from waypost.runs.state import blobs


@dataclass
class Row:
    request: Request
    user: Any
    now: datetime
    outcome: Outcome | None = None

    @property
    def is_pending(self) -> bool:
        return self.request.status == Request.Status.PENDING

    @property
    def is_question(self) -> bool:
        return self.request.kind == Request.Kind.QUESTION

    @property
    def was_turned_down(self) -> bool:
        """Answered, and then asked again because the agent could not use the answer."""
        return self.request.status == Request.Status.WITHDRAWN and self.is_question and bool(self.votes)

    @property
    def status(self) -> str:
        return Request.Status.ANSWERED if self.was_turned_down else self.request.status

    @property
    def is_overdue(self) -> bool:
        return self.is_pending and self.request.due_at <= self.now

    @property
    def title(self) -> str:
        return self.request.summary or f"Call {self.request.tool}"

    @property
    def hint(self) -> str:
        """Stands in for a sentence that the tool did not supply."""
        if self.request.summary:
            return ""
        if blobs.pointee(bytes(self.request.arguments)):
            return "Its arguments are too long for a list."
        return in_a_line(self.request.shown_arguments) if self.request.shown_arguments else ""

    @property
    def votes(self) -> list[Decision]:
        return list(self.request.decisions.all())

    @property
    def deciders(self) -> str:
        last = self.votes[-1].verdict if self.votes else ""
        if self.status in (Request.Status.EXPIRED, Request.Status.WITHDRAWN):
            return ""
        return " and ".join(vote.user.get_username() for vote in self.votes if vote.verdict == last)

    @property
    def needs(self) -> list[dict[str, Any]]:
        pairs = zip(self.request.requirements, decisions.missing_votes(self.request), strict=True)
        return [need | {"given": need["approvers"] - missing} for need, missing in pairs]

    @property
    def tally(self) -> str:
        """Empty where one approval is all that it takes."""
        missing = decisions.missing_votes(self.request)
        if not self.is_pending or (max(missing, default=0) <= 1 and not self.votes):
            return ""
        most = max(missing)
        return f"needs {most} {'more ' * bool(self.votes)}approval{'s' * (most > 1)}"

    @cached_property
    def cannot_reject(self) -> str:
        if not self.is_pending:
            return f"It is already {self.status}."
        if self.request.expires_at and self.request.expires_at <= self.now:
            return "It has expired."
        return decisions.obstacle(self.request, self.user, approving=False)

    @cached_property
    def cannot_edit(self) -> str:
        return self.cannot_reject or decisions.obstacle(self.request, self.user)

    @cached_property
    def cannot_approve(self) -> str:
        if not self.cannot_edit and any(vote.user_id == self.user.pk for vote in self.votes):
            return "You have approved this. It needs somebody else too."
        return self.cannot_edit


def with_details(requests: QuerySet[Request]) -> QuerySet[Request]:
    votes = Prefetch("decisions", Decision.objects.select_related("user"))
    return requests.select_related("run").defer("run__input", "run__result").prefetch_related(votes)


def rows(requests: Iterable[Request], user: Any, now: datetime) -> list[Row]:
    """The requests come from `with_details`."""
    requests = list(requests)
    found = outcomes(requests)
    return [Row(one, user, now, found.get(one.id)) for one in requests]


def totals(some: Iterable[Row]) -> list[dict[str, Any]]:
    """For each currency. Credits are shown apart, so that they cannot hide what goes out."""
    amounts: dict[str, list[Decimal]] = defaultdict(list)
    for row in some:
        if row.request.amount is not None:
            amounts[row.request.currency].append(row.request.amount)
    with localcontext(prec=60):
        return [
            {"currency": currency, "count": len(each), "sum": sum(each), "credits": sum(a for a in each if a < 0)}
            for currency, each in sorted(amounts.items())
        ]
