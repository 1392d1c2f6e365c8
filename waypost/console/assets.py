"""The console serves its own files. A host's may be on another origin, which the pages' policy forbids."""

from importlib.resources import files

from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.cache import cache_control
from django.views.decorators.http import conditional_page, require_safe

OURS = files("waypost") / "static/waypost"
ASSETS = {
    "waypost.css": (OURS, "text/css"),
    "waypost.svg": (OURS, "image/svg+xml"),
    "console.js": (OURS, "text/javascript"),
    "output.js": (OURS, "text/javascript"),
    "zone.js": (OURS, "text/javascript"),
    "htmx-2.min.js": (files("django_htmx") / "static/django_htmx", "text/javascript"),
}


@transaction.non_atomic_requests
@login_not_required
@require_safe
@conditional_page
@cache_control(max_age=60, public=True)
def serve(request: HttpRequest, name: str) -> HttpResponse:
    if name not in ASSETS:
        raise Http404
    folder, kind = ASSETS[name]
    return HttpResponse((folder / name).read_bytes(), content_type=f"{kind}; charset=utf-8")
