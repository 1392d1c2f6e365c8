"""Where people sign in: on the host's page if it has one, else on ours."""

from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from django.conf import global_settings, settings
from django.contrib import auth, messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.urls import is_valid_path, reverse
from django_htmx.http import HttpResponseClientRedirect

from waypost.approvals import roles
from waypost.runs import conf
from waypost.runs.database import clock
from waypost.runs.models import Event
from waypost.runs.state import events

OURS = "waypost:login"
BY_PROXY = "waypost.config.sso.ProxyBackend"
WRONG_PASSWORD = "user.wrong_password"
MOST_WRONG_PASSWORDS, LOCK = 5, timedelta(minutes=15)


def page() -> str:
    """Two pages would be two doors, and ours knows nothing of a host's second factor."""
    is_unset = global_settings.LOGIN_URL == settings.LOGIN_URL and not is_valid_path(settings.LOGIN_URL)
    return OURS if is_unset else settings.LOGIN_URL


def user_with(request: HttpRequest | None, username: str, password: str) -> Any:
    """A standalone installation has django-axes count wrong passwords. In a host, that would change its own sign-in."""
    user = auth.authenticate(request, username=username, password=password)
    if conf.is_standalone():
        return user
    named = roles.find_user(username)
    # A host's other users get no session from a page that the host did not write.
    if request is None or named is None or not roles.has_role(named, roles.VIEWER):
        return None
    key, address = f"user:{named.pk}", request.META.get("REMOTE_ADDR", "")
    wrong = Event.objects.filter(run=None, kind=WRONG_PASSWORD, key=key, data__address=address)
    if wrong.filter(at__gt=clock.now() - LOCK).count() >= MOST_WRONG_PASSWORDS:
        return None
    if user != named:
        events.log(None, WRONG_PASSWORD, key, user=named.get_username(), address=address)
        return None
    return user


def owns_password(request: HttpRequest) -> bool:
    """False for whoever a host or a proxy signed in, even if they also have a password here."""
    if page() != OURS or not request.user.is_authenticated:
        return False
    return request.session.get(auth.BACKEND_SESSION_KEY) != BY_PROXY and request.user.has_usable_password()


def and_return(request: HttpRequest) -> HttpResponse:
    """Leads to the whole sign-in page, and from there back to the page that was open."""
    if "HX-Request" in request.headers:
        return HttpResponseClientRedirect(_back_to(request, request.headers.get("HX-Current-URL", ""))["Location"])
    if request.method != "POST":
        return _back_to(request, request.build_absolute_uri())
    if request.path != reverse("waypost:logout"):
        messages.warning(request, "You were signed out, so that was not done. Sign in and send it again.")
    return _back_to(request, request.headers.get("Referer", ""))


def _back_to(request: HttpRequest, address: str) -> HttpResponse:
    # Behind a proxy that ends TLS, the browser's scheme may not be the one that we see.
    path = address.partition("://")[2].removeprefix(request.get_host())
    if not path.startswith(home := reverse("waypost:home")) or path.startswith(("//", "/\\")):
        path = home
    is_elsewhere = urlsplit(str(page())).netloc not in ("", request.get_host())
    return redirect_to_login(request.build_absolute_uri(path) if is_elsewhere else path, page())
