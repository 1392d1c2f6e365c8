"""The pages for what went wrong, and the headers of every page."""

from typing import Any, TypeVar

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.cache import add_never_cache_headers
from django.utils.http import url_has_allowed_host_and_scheme

from waypost.console.rendering import render, template

R = TypeVar("R", bound=HttpResponseBase)

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def protected(response: R) -> R:
    """Nothing inline runs, and no page is left in a cache after its reader has signed out."""
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    if "Cache-Control" not in response:
        add_never_cache_headers(response)
    return response


def not_allowed(request: HttpRequest, exception: Exception) -> HttpResponse:
    return protected(render(request, "waypost/403.html", {"why": str(exception)}, status=403))


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return protected(render(request, "waypost/404.html", status=404))


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    # Signing in changes the token, so the second half of a double click on that button ends here.
    name = request.POST.get("username") if request.path == reverse("waypost:login") else None
    if name and name.strip() == request.user.get_username():
        wanted = request.POST.get("next", "")
        is_ours = wanted.startswith("/") and url_has_allowed_host_and_scheme(wanted, None)
        return protected(redirect(wanted if is_ours else "waypost:home"))
    return protected(render(request, "waypost/403_csrf.html", status=403))


def locked_out(request: HttpRequest, *_: Any) -> HttpResponse:
    return protected(render(request, "waypost/locked_out.html", status=429))


def server_error(request: HttpRequest) -> HttpResponse:
    """Without the request, since the database may be what failed."""
    return protected(HttpResponse(template("waypost/500.html").render(), status=500))
