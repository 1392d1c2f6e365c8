import math
import re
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
    until = _date(headers.get("retry-after", ""))
    return None if until is None else _time_until(until, headers)


def rate_limit_reset(headers: Mapping[str, str]) -> timedelta | None:
    """How long until a used-up allowance is renewed, where the server says so as GitHub does, in Unix time."""
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") != "0" or not re.fullmatch("[0-9]{10}", reset):
        return None
    return _time_until(datetime.fromtimestamp(int(reset), UTC), headers)


def _time_until(until: datetime, headers: Mapping[str, str]) -> timedelta:
    """By the server's own clock, where it tells it."""
    return min(max(until - (_date(headers.get("date", "")) or datetime.now(UTC)), timedelta(0)), LONGEST)


def _date(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
