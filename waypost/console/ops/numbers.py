"""Numbers as people type them. A browser's own number box drops what it cannot read, so these are text boxes."""

import re
from decimal import Decimal
from typing import Any

from django import forms

GROUPED = r"[1-9]\d{0,2}(,\d{3})+"
WHOLE = re.compile(rf"[+-]?(\d+|{GROUPED})", re.ASCII)
# Not 1,500: much of the world reads that as one and a half.
FRACTION = re.compile(rf"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d{{1,3}})?|{GROUPED}(,\d{{3}}|\.\d+))", re.ASCII)


class _Typed(forms.Field):
    pattern = FRACTION
    advice = "Write a number such as 1250.50, with a point and no comma."

    def to_python(self, value: Any) -> Any:
        if isinstance(value, str) and (value := value.strip()) and not self.pattern.fullmatch(value):
            raise forms.ValidationError(self.advice)
        return super().to_python(value.replace(",", "") if isinstance(value, str) else value)


class WholeNumberField(_Typed, forms.IntegerField):
    pattern = WHOLE
    advice = "Write a whole number in digits, such as 128000."


class FloatField(_Typed, forms.FloatField):
    advice = "Write a number such as 0.5, with a point and no comma."


class DollarsField(_Typed, forms.DecimalField):
    def prepare_value(self, value: Any) -> Any:
        return without_padding(value) if isinstance(value, Decimal) else value

    def to_python(self, value: Any) -> Any:
        return super().to_python(re.sub(r"^\s*\$(?=\s*\S)", "", value) if isinstance(value, str) else value)


def without_padding(number: Decimal) -> str:
    return f"{number.normalize():f}"
