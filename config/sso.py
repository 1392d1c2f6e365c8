"""Single sign-on: a proxy that has signed a person in names them in a header. Installed only if that is set up."""

import ipaddress
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.contrib.auth.backends import RemoteUserBackend
from django.contrib.auth.middleware import RemoteUserMiddleware
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse

from waypost import namesakes
from waypost.runs.state import events

View = Callable[[HttpRequest], HttpResponse]

# No client can set this key of `request.META`, since every header's begins with HTTP_.
VOUCHED_FOR = "waypost.vouched_for"


class ProxyBackend(RemoteUserBackend):
    def configure_user(self, request: Any, user: Any, created: bool = True) -> Any:
        """A newcomer has no role until an admin gives them one."""
        if created:
            user.set_unusable_password()
            user.save(update_fields=["password"])
            events.log(None, "user.added", actor="single sign-on", user=user.username, groups=[])
        return user


def trust_proxy_header(get_response: View) -> View:
    def admit(request: HttpRequest) -> HttpResponse:
        if (name := request.META.get(VOUCHED_FOR)) and request.user.get_username() != name:
            raise PermissionDenied(f"The user {name} is deactivated.")
        return get_response(request)

    follow_proxy: Any = RemoteUserMiddleware(admit)
    follow_proxy.header = VOUCHED_FOR

    def middleware(request: HttpRequest) -> HttpResponse:
        # Programs are known by their tokens, and would only leave a session behind with each request.
        if request.path_info.startswith(("/api/", "/metrics", "/assets/")):
            return get_response(request)
        if _is_from_proxy(request) and (name := request.headers.get(settings.WAYPOST_SSO_HEADER, "").strip()):
            request.META[VOUCHED_FOR] = name = _checked(name)
            if request.user.get_username() != name:
                _refuse_namesake(name)
        return follow_proxy(request)

    return middleware


def _is_from_proxy(request: HttpRequest) -> bool:
    """By the connection's own address. X-Forwarded-For is only another header."""
    try:
        peer = ipaddress.ip_address(request.META.get("REMOTE_ADDR", ""))
    except ValueError:
        return False
    peer = getattr(peer, "ipv4_mapped", None) or peer
    return any(peer in network for network in settings.WAYPOST_SSO_PROXIES)


def _checked(header: str) -> str:
    """A header that was sent twice arrives joined by a comma, which no name contains."""
    try:
        name = header.encode("latin-1").decode()
        User._meta.get_field("username").run_validators(name)
    except (UnicodeError, ValidationError):
        raise PermissionDenied("The sign-in proxy sent something that is not a user name.") from None
    return name


def _refuse_namesake(name: str) -> None:
    """A second account would have a second vote. And the proxy may tell the two apart, so neither is the other's."""
    if not User.objects.filter(username=name).exists() and (others := namesakes.of(User(), "username", name)):
        raise PermissionDenied(
            f"The sign-in proxy calls you {name}, and the user {others[0]} already exists. Case alone does not tell "
            f"two names apart, so no account was added. If that one is yours, the proxy must send {others[0]}."
        )
