"""Numbers and durations as people type them. These are text boxes, since a number box drops what it cannot read."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django import forms

GROUPED = r"[1-9]\d{0,2}(,\d{3})+"
WHOLE = re.compile(rf"[+-]?(\d+|{GROUPED})", re.ASCII)
# Not 1,500: much of the world reads that as one and a half.
FRACTION = re.compile(rf"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d{{1,3}})?|{GROUPED}(,\d{{3}}|\.\d+))", re.ASCII)

SECONDS = {"d": 86400, "h": 3600, "min": 60, "s": 1}
SPELLINGS = {"d": "d|days?", "h": "h|hrs?|hours?", "min": "m|mins?|minutes?", "s": "s|secs?|seconds?"}
WRITTEN = re.compile("".join(rf"(?:(?P<{unit}>\d+(?:\.\d+)?) *(?:{names}) *)?" for unit, names in SPELLINGS.items()))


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


def written(length: timedelta) -> str:
    """Exactly, so that saving a form changes nothing that was not touched."""
    parts = []
    for unit in ("d", "h", "min"):
        count, length = divmod(length, timedelta(seconds=SECONDS[unit]))
        parts += [f"{count} {unit}"] if count else []
    if length or not parts:
        parts.append(f"{length.total_seconds():f}".rstrip("0").rstrip(".") + " s")
    return " ".join(parts)


class DurationField(forms.DurationField):
    default_error_messages = {"invalid": "Write a duration such as 30 s, 10 min, 2 h 30 min or 3 d, with its unit."}

    def prepare_value(self, value: Any) -> Any:
        return written(value) if isinstance(value, timedelta) else value

    def to_python(self, value: Any) -> timedelta | None:
        if isinstance(value, str) and (value := value.strip()):
            # Django would take 24 for seconds, and 1:30 for a minute and a half.
            if not (match := WRITTEN.fullmatch(value.lower())):
                raise forms.ValidationError(self.error_messages["invalid"])
            value = f"{sum(float(count or 0) * SECONDS[unit] for unit, count in match.groupdict().items()):f}"
        return super().to_python(value)
