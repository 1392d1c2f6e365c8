"""What every response of the console gets."""

from collections.abc import Callable
from urllib.parse import urlsplit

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


def sign_in_whole_page(get_response: View) -> View:
    """htmx would follow a redirect to the sign-in page, and put that inside the page that asked."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        htmx = getattr(request, "htmx", None)
        if htmx and response.status_code == 302 and urlsplit(response["Location"]).path == reverse("login"):
            return HttpResponseClientRedirect(redirect_to_login(htmx.current_url_abs_path or "/")["Location"])
        return response

    return middleware
