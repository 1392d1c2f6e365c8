"""Settings for sign-in throttling, and for a console behind a proxy that ends TLS."""

import ipaddress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from django.http import HttpRequest

THROTTLING: dict[str, Any] = {
    "AXES_FAILURE_LIMIT": 5,
    "AXES_COOLOFF_TIME": timedelta(minutes=15),
    # By name and address together, so that a stranger elsewhere cannot lock a reviewer out.
    "AXES_LOCKOUT_PARAMETERS": [["username", "ip_address"]],
    "AXES_CLIENT_IP_CALLABLE": "waypost.config.security.client_address",
    "AXES_RESET_ON_SUCCESS": True,
    "AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT": False,
    "AXES_LOCKOUT_CALLABLE": "waypost.console.problems.locked_out",
    "AXES_DISABLE_ACCESS_LOG": True,
    "AXES_ENABLE_ADMIN": False,
    "AXES_VERBOSE": False,
}

PRODUCTION: dict[str, Any] = {
    "SECURE_PROXY_SSL_HEADER": ("HTTP_X_FORWARDED_PROTO", "https"),
    "SECURE_SSL_REDIRECT": True,
    "SECURE_HSTS_SECONDS": 365 * 24 * 60 * 60,
    "SECURE_HSTS_INCLUDE_SUBDOMAINS": True,
    "SECURE_HSTS_PRELOAD": True,
    "SESSION_COOKIE_SECURE": True,
    "CSRF_COOKIE_SECURE": True,
}


def client_address(request: "HttpRequest") -> str | None:
    """Of X-Forwarded-For, only the last entry is the proxy's own word. Without a proxy, none of it is."""
    from django.conf import settings

    forwarded = request.headers.get("X-Forwarded-For", "") if settings.WAYPOST_PRODUCTION else ""
    try:
        return str(ipaddress.ip_address(forwarded.rpartition(",")[2].strip().partition("%")[0]))
    except ValueError:
        return request.META.get("REMOTE_ADDR") or None
