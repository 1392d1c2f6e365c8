"""A run's caps as bars, and the page on which an admin raises one."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse

from waypost.console.numbers import DollarsField, DurationField, WholeNumberField
from waypost.console.ops import actions
from waypost.console.ops.forms import ReasonForm, posted
from waypost.console.rendering import render
from waypost.runs import budgets, tenancy
from waypost.runs.budgets.caps import STEPS, TOKENS, Amount
from waypost.runs.models import Reason, Run, Wait

NEARLY = Decimal("0.8")


@dataclass(frozen=True)
class Gauge:
    label: str
    used: str
    limit: str = ""
    share: Decimal = Decimal(0)
    note: str = ""

    @classmethod
    def of(cls, label: str, used: Amount, limit: Amount | None, show: Any, held: Amount = 0, note: str = "") -> "Gauge":
        if limit is None:
            return cls(label, show(used), note=note)
        return cls(label, show(used), show(limit), Decimal(used + held) / limit if limit else Decimal(1), note)

    @property
    def percent(self) -> int:
        return min(round(self.share * 100), 100)

    @property
    def tone(self) -> str:
        return "error" if self.share >= 1 else "warning" if self.share >= NEARLY else "info"


def gauges(run: Run) -> list[Gauge]:
    """Tokens are left out until some are used or capped."""
    return [
        Gauge.of(cap.label, cap.used, cap.limit, _shown_by(cap), cap.reserved, _note(cap))
        for cap in budgets.usage(run)
        if (cap.limit is not None or cap.used or cap.name == "steps") and (tenancy.sees_all() or not cap.is_shared)
    ]


def _shown_by(cap: budgets.Cap) -> Callable[[Amount], str]:
    """The label already names what is counted."""
    return "{:,}".format if cap.unit in (STEPS, TOKENS) else cap.show


def _note(cap: budgets.Cap) -> str:
    notes = [f"{cap.show(cap.reserved)} reserved"] * bool(cap.reserved) + ["raised by an admin"] * cap.raised
    return ", ".join(notes)


class RaiseForm(ReasonForm):
    cap = forms.ChoiceField(choices=[(name, name.replace("_", " ").capitalize()) for name in budgets.CAPS])
    limit = forms.CharField(
        label="New limit", max_length=40, help_text="US dollars, tokens or steps, or a duration such as 14 d."
    )

    def clean_limit(self) -> Decimal | int:
        typed, cap = self.cleaned_data["limit"], self.cleaned_data.get("cap", "")
        if cap == "duration":
            return DurationField().clean(typed) // timedelta(seconds=1)
        return (WholeNumberField if budgets.CAPS.get(cap) in (STEPS, TOKENS) else DollarsField)().clean(typed)


def raise_cap(request: HttpRequest) -> HttpResponse:
    runs = actions.selection(request)
    if not runs:
        return actions.nothing_selected(request)
    blocks = Wait.objects.filter(run__in=runs, closed_at=None, reason=Reason.BUDGET_EXCEEDED)
    stopping = blocks.values_list("data__cap", flat=True).first()
    form = RaiseForm(posted(request), initial={"cap": stopping})
    if not form.is_valid():
        context = {"form": form} | actions.selection_context(runs)
        return render(request, "waypost/ops/raise.html", context, status=400 if form.errors else 200)
    given, raised = form.cleaned_data, set[str]()
    # Read first: raising a cap that several runs share frees them all.
    meter_of = dict(blocks.filter(data__cap=given["cap"]).values_list("run", "topic"))

    def perform(run: Run) -> None:
        if meter_of.get(run.id) not in raised:
            credit = {"actor": request.user.get_username(), "note": given["reason"]}
            raised.add(budgets.raise_cap(run, given["cap"], given["limit"], **credit).meter)

    return actions.apply(request, runs, "Raised the cap for", perform)
