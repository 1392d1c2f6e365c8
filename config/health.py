"""/healthz: 200 when the console can serve, 503 when it cannot."""

from collections.abc import Callable

from django.db import Error, connection
from django.http import HttpRequest, HttpResponse

View = Callable[[HttpRequest], HttpResponse]


def answer_health_checks(get_response: View) -> View:
    """Middleware rather than a route, because a load balancer's probe has no session and no allowed Host header."""

    def middleware(request: HttpRequest) -> HttpResponse:
        return _health() if request.path_info in ("/healthz", "/healthz/") else get_response(request)

    return middleware


def _health() -> HttpResponse:
    # Redis is left out on purpose: pages and decisions work without it.
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM django_migrations LIMIT 1")
        status, text = 200, "ok\n"
    except Error:
        status, text = 503, "The database is not available.\n"
    return HttpResponse(text, status=status, content_type="text/plain", headers={"Cache-Control": "no-store"})
