"""Durations as people write them."""

import re
from datetime import timedelta
from typing import Any

from django import forms

SECONDS = {"d": 86400, "h": 3600, "min": 60, "s": 1}
SPELLINGS = {"d": "d|days?", "h": "h|hrs?|hours?", "min": "m|mins?|minutes?", "s": "s|secs?|seconds?"}
WRITTEN = re.compile("".join(rf"(?:(?P<{unit}>\d+(?:\.\d+)?) *(?:{names}) *)?" for unit, names in SPELLINGS.items()))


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
