"""The console has a template engine of its own, so a host's templates, tags and context processors never meet it."""

from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.template.backends.django import DjangoTemplates

from waypost.approvals import roles, tenant_grants
from waypost.console import masking, signing_in
from waypost.runs.tenancy import NO_TENANT

TAGS = ["django.templatetags.l10n", "waypost.console.tags", "waypost.console.ops.tags"]


@cache
def _engine() -> DjangoTemplates:
    options = {"builtins": TAGS, "context_processors": [f"{__name__}.every_page"]}
    folder = Path(__file__).parents[1] / "templates"
    return DjangoTemplates({"NAME": "waypost", "DIRS": [folder], "APP_DIRS": False, "OPTIONS": options})


def template(name: str) -> Any:
    return _engine().get_template(name)


def render(
    request: HttpRequest,
    name: str,
    context: dict[str, Any] | None = None,
    status: int = 200,
    *,
    as_is: Collection[str] = (),
) -> HttpResponse:
    """Secrets are masked in all of the context but the entries named in `as_is`."""
    context = context or {}
    kept = {entry: context[entry] for entry in as_is if entry in context}
    return HttpResponse(template(name).render(masking.masked(context) | kept, request), status=status)


def every_page(request: HttpRequest) -> dict[str, Any]:
    user = getattr(request, "user", None)
    return {
        "request": request,
        "user": user,
        "role": {role: user is not None and roles.has_role(user, role) for role in roles.ROLES},
        # Not only a tenant's user, so they may read what concerns the whole installation and can name any tenant.
        "is_insider": user is not None and tenant_grants.covers(user, NO_TENANT),
        "owns_password": user is not None and signing_in.owns_password(request),
        # A refresh must not use up the messages that are meant for the next page.
        "messages": () if "HX-Request" in request.headers else messages.get_messages(request),
    }
