"""The viewer's time zone, which zone.js keeps in a cookie."""

from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo

from django.http import HttpRequest


def of_viewer(request: HttpRequest) -> tzinfo:
    try:
        return ZoneInfo(request.COOKIES["waypost_zone"])
    except (KeyError, ValueError, OSError):
        return UTC
