import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

LONGEST = timedelta(days=1)


def retry_after(headers: Mapping[str, str]) -> timedelta | None:
    """How long the server asks to be left alone, or None if it says nothing that makes sense."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) * unit) and seconds >= 0:
                return timedelta(seconds=min(seconds, LONGEST.total_seconds()))
    if (until := _date(headers.get("retry-after", ""))) is None:
        return None
    # By the server's own clock, where it tells it.
    return min(max(until - (_date(headers.get("date", "")) or datetime.now(UTC)), timedelta(0)), LONGEST)


def _date(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
