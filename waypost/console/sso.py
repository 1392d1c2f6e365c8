"""Single sign-on: a proxy that has signed a person in names them in a header. Installed only if that is set up."""

import ipaddress
from collections.abc import Callable

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse

from waypost.runs.state import events

View = Callable[[HttpRequest], HttpResponse]

BACKEND = "django.contrib.auth.backends.ModelBackend"
BY_PROXY = "signed_in_by_proxy"


def trust_proxy_header(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        # Programs are known by their tokens, and would only leave a session behind with each request.
        if not request.path_info.startswith(("/api/", "/metrics")):
            _follow_proxy(request)
        return get_response(request)

    return middleware


def owns_password(request: HttpRequest) -> bool:
    """False for whoever the proxy signed in, even if they also have a password here."""
    return request.user.is_authenticated and not request.session.get(BY_PROXY) and request.user.has_usable_password()


def _follow_proxy(request: HttpRequest) -> None:
    name = request.headers.get(settings.WAYPOST_SSO_HEADER, "").strip() if _is_from_proxy(request) else ""
    if not name:
        # Such a session lasts only while the proxy vouches for it.
        if request.session.get(BY_PROXY):
            auth.logout(request)
        return
    name = _checked(name)
    if request.user.get_username() != name:
        auth.login(request, _user_named(name), BACKEND)
        request.session[BY_PROXY] = True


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


def _user_named(name: str) -> User:
    """A newcomer has no role until an admin gives them one."""
    user, created = User.objects.get_or_create(username=name, defaults={"password": make_password(None)})
    if created:
        events.log(None, "user.added", actor="single sign-on", user=name, groups=[])
    if not user.is_active:
        raise PermissionDenied(f"The user {name} is deactivated.")
    return user
