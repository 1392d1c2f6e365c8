"""What the operators' forms share."""

from typing import Any
from uuid import UUID

from django import forms
from django.db.models import Q
from django.http import Http404, HttpRequest, QueryDict

from waypost.runs import labels
from waypost.runs.control import lookup
from waypost.runs.database import clock
from waypost.runs.errors import Refused
from waypost.runs.models import Run


def posted(request: HttpRequest) -> QueryDict | None:
    return request.POST if request.method == "POST" else None


def ids(texts: list[str]) -> list[UUID]:
    try:
        return [UUID(text) for text in texts]
    except ValueError:
        raise Http404 from None


class ReasonForm(forms.Form):
    reason = forms.CharField(
        max_length=1000,
        help_text="Kept in the audit trail with your name.",
        error_messages={"required": "Say why, for whoever reads the audit trail."},
    )


class DatedForm(ReasonForm):
    """Knows when it was opened, so that it is not taken to speak of anything that came later."""

    seen_at = forms.DateTimeField(required=False, widget=forms.HiddenInput, initial=lambda: clock.now().isoformat())

    def clean(self) -> None:
        seen_at = self.cleaned_data.get("seen_at")
        # The page gave it out in UTC, and PostgreSQL refuses some other offsets.
        if "seen_at" in self.errors or (seen_at and seen_at.utcoffset()):
            self.add_error(None, "This form is damaged. Open its page again.")

    def later(self, column: str) -> Q:
        seen_at = self.cleaned_data["seen_at"]
        return Q(**{f"{column}__gt": seen_at}) if seen_at else Q(pk__in=[])


class RunField(forms.CharField):
    """A run's id, or the start of it."""

    def clean(self, value: Any) -> Run | None:
        try:
            typed = super().clean(value)
            return lookup.by_id(Run.objects.defer("input", "result"), typed, "run") if typed else None
        except Refused as error:
            raise forms.ValidationError(str(error)) from None


class LabelField(forms.CharField):
    def clean(self, value: Any) -> dict[str, str]:
        try:
            return labels.parsed([typed] if (typed := super().clean(value)) else [])
        except Refused as error:
            raise forms.ValidationError(str(error)) from None
