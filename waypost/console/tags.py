"""Tags and filters of every page."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from django import template
from django.contrib.admin.utils import quote
from django.contrib.messages import DEFAULT_TAGS
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html

from waypost.display import characters, values
from waypost.display.text import in_words
from waypost.runs.database import clock

# Each link's label and route, and the first parts of the addresses that belong to it.
MAIN_LINKS = (
    ("Inbox", "inbox", ("inbox", "approvals")),
    ("Overview", "overview", ("overview", "effects", "providers", "hold", "spend")),
    ("Runs", "runs", ("runs",)),
    ("Audit", "audit", ("audit",)),
    ("Admin", "admin:index", ("admin",)),
)

register = template.Library()

register.filter("visible", characters.visible)
register.filter("spelled_out", characters.spelled_out)
register.filter("layout", values.layout)
register.filter("in_a_line", values.in_a_line)


@register.simple_tag(takes_context=True)
def main_links(context: template.Context) -> list[tuple[str, str, bool]]:
    here = context["request"].path.removeprefix(reverse("waypost:home")).partition("/")[0]
    links = [link for link in MAIN_LINKS if link[0] != "Admin" or context["role"]["admin"]]
    return [(label, reverse(f"waypost:{route}"), here in parts) for label, route, parts in links]


@register.simple_tag
def admin_url(opts: Any, page: str, *keys: Any) -> str:
    return reverse(f"waypost:admin:{opts.app_label}_{opts.model_name}_{page}", args=[quote(key) for key in keys])


@register.filter
def grouped(number: int | None) -> str:
    return f"{number:,}" if isinstance(number, int) else ""


@register.filter
def tone(message: Any) -> str:
    """Not its `level_tag`, which a host's MESSAGE_TAGS decides."""
    return DEFAULT_TAGS.get(message.level, "")


@register.filter
def duration(length: timedelta | float | None) -> str:
    """Short, in at most two units: 340 ms, 12 s, 4 min 10 s, 3 d 2 h."""
    if not isinstance(length, timedelta | int | float):
        return ""
    seconds = abs(length.total_seconds() if isinstance(length, timedelta) else length)
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    minutes, rest = divmod(round(seconds), 60)
    parts = [(minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "min"), (rest, "s")]
    first = next(place for place, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count} {unit}" for count, unit in parts[first : first + 2] if count)


@register.filter
def ago(time: datetime | None) -> str:
    """Such as "5 min ago" or "in 3 d", with the exact time on hover."""
    if not time:
        return ""
    # This machine's clock is close enough for words, and costs no query.
    seconds = (timezone.now() + clock.offset - time).total_seconds()
    size, unit = next(pair for pair in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s")) if _fits(seconds, pair[0]))
    length = f"{round(abs(seconds) / size)} {unit}"
    words = "just now" if abs(seconds) < 2 else f"{length} ago" if seconds > 0 else f"in {length}"
    return _time(time, words, also=clock.in_words(timezone.localtime(time)))


def _fits(seconds: float, size: int) -> bool:
    return size == 1 or abs(seconds) >= size * (1 if size == 60 else 1.5)


@register.filter
def moment(time: datetime | None, pattern: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    """In the viewer's time zone, with UTC on hover."""
    return _time(time, timezone.localtime(time).strftime(pattern)) if time else ""


def _time(time: datetime, words: str, also: str = "") -> str:
    utc = clock.in_words(time.astimezone(UTC))
    hover = utc if also in ("", utc) else f"{also} ({utc})"
    return format_html('<time datetime="{}" title="{}">{}</time>', time.isoformat(), hover, words)


@register.filter
def money(amount: Decimal | float | None) -> str:
    """Grouped, with at least two decimals, and never rounded."""
    if amount is None:
        return ""
    whole, _, fraction = f"{Decimal(str(amount)):,f}".partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}"


register.filter("words", in_words)


@register.simple_tag
def badge(status: Any, label: Any = "") -> str:
    """The stylesheet knows the colour of every status of a run, step, effect and request."""
    return format_html('<span class="badge {}">{}</span>', status, in_words(label or status))
