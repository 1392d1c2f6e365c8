"""What the operators' forms share."""

from typing import Any

from django import forms

from runs import lookup
from runs.errors import Refused
from runs.models import Run


class ReasonForm(forms.Form):
    reason = forms.CharField(
        max_length=1000,
        help_text="Kept in the audit trail with your name.",
        error_messages={"required": "Say why, for whoever reads the audit trail."},
    )


class RunField(forms.CharField):
    """A run's id, or the start of it."""

    def clean(self, value: Any) -> Run | None:
        try:
            typed = super().clean(value)
            return lookup.by_id(Run.objects.defer("input", "result"), typed, "run") if typed else None
        except Refused as error:
            raise forms.ValidationError(str(error)) from None
