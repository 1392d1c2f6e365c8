"""Charges summed by agent, tenant, model and day. Those of pruned runs count too."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django.db.models import Case, Count, F, Q, Sum, TextField, Value, When
from django.db.models.functions import Concat, TruncDate

from waypost.runs.budgets import caps
from waypost.runs.database import clock
from waypost.runs.errors import Refused
from waypost.runs.models import Charge

GROUPS = {
    "agent": F("agent"),
    "tenant": F("tenant"),
    "model": Case(
        When(kind=Charge.Kind.TOOL, then=Concat(Value("tool "), "name", output_field=TextField())),
        When(model="", then="name"),
        default="model",
    ),
    "day": TruncDate("at", tzinfo=UTC),
}
MONEY = ("cost", "estimated")
FIGURES = ("calls", "input_tokens", "output_tokens", *MONEY)
USUAL_DAYS = 30


def period(since: date | None, until: date | None) -> tuple[date, date]:
    """The first and the last day, in UTC. By default the 30 that end today."""
    until = until or clock.now().astimezone(UTC).date()
    since = since or until - min(timedelta(days=USUAL_DAYS - 1), until - date.min)
    if since > until:
        raise Refused(f"The last day, {until}, comes before the first, {since}.")
    return since, until


def by(groups: Sequence[str], since: date, until: date) -> list[dict[str, Any]]:
    """A row for each combination that was charged, in their order. Money is a Decimal, and never rounded."""
    moments = datetime.combine(since, time.min, UTC), datetime.combine(until, time.max, UTC)
    booked = Charge.objects.filter(at__range=moments).exclude(status=Charge.Status.RESERVED)
    columns = {f"by_{name}": GROUPS[name] for name in groups}
    sums: Any = (
        booked.exclude(outcome=Charge.Outcome.UNSENT, cost=0)
        .values(**columns)
        .annotate(
            all_calls=Count("*"),
            all_input_tokens=Sum("input_tokens"),
            all_output_tokens=Sum("output_tokens"),
            all_cost=Sum("cost"),
            all_estimated=Sum("cost", filter=Q(status=Charge.Status.ESTIMATED), default=0),
        )
    )
    return [
        {name: row[f"by_{name}"] for name in groups} | {name: row[f"all_{name}"] for name in FIGURES}
        for row in sums.order_by(*columns)
    ]


def total(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {name: sum(row[name] for row in rows) for name in FIGURES}


def report(row: dict[str, Any]) -> dict[str, Any]:
    """As plain JSON. Money is text, so that no digit is lost."""
    groups = {name: str(row[name]) or None for name in row if name in GROUPS}
    return groups | {name: caps.plain(row[name]) if name in MONEY else row[name] for name in FIGURES}
