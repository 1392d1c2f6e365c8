"""What every response of the console gets."""

from collections.abc import Callable
from urllib.parse import urlsplit

from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.cache import add_never_cache_headers
from django_htmx.http import HttpResponseClientRedirect

View = Callable[[HttpRequest], HttpResponse]

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)


def protect_pages(get_response: View) -> View:
    """Nothing inline runs, and no page is left in a cache after its reader has signed out."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.headers.setdefault("Content-Security-Policy", POLICY)
        if "Cache-Control" not in response:
            add_never_cache_headers(response)
        return response

    return middleware


def sign_in_and_return(get_response: View) -> View:
    """When a login has expired, leads to the whole sign-in page, and from there back to the page that was open."""

    def middleware(request: HttpRequest) -> HttpResponse:
        was_signed_out = request.user.is_anonymous
        response = get_response(request)
        if not (was_signed_out and response.status_code == 302):
            return response
        if urlsplit(response["Location"]).path != reverse("login") or request.path == reverse("login"):
            return response
        if htmx := getattr(request, "htmx", None):
            return HttpResponseClientRedirect(redirect_to_login(htmx.current_url_abs_path or "/")["Location"])
        if request.method == "POST":
            if request.path != reverse("logout"):
                messages.warning(request, "You were signed out, so that was not done. Sign in and send it again.")
            return redirect_to_login(_referring_page(request))
        return response

    return middleware


def _referring_page(request: HttpRequest) -> str:
    referrer, origin = request.headers.get("Referer", ""), request.build_absolute_uri("/")
    return "/" + referrer.removeprefix(origin) if referrer.startswith(origin) else "/"
