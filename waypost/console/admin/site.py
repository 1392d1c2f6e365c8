"""Django's admin classes under our own addresses. They need no admin app, and leave a host's admin site alone."""

from collections.abc import Callable
from typing import Any, cast

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import include, path

from waypost.approvals import roles
from waypost.console.access import guarded
from waypost.console.admin.audited import Audited
from waypost.console.rendering import render
from waypost.console.tags import admin_url
from waypost.runs.models import Event

RECENT_CHANGES = 8


def address_of(model: Any) -> str:
    """By the package that the model belongs to, as in runs/retrypolicy/."""
    return f"{model.__module__.partition('.models')[0].rpartition('.')[2]}/{model._meta.model_name}/"


class Site(admin.AdminSite):
    """Open to the admin role, and to nobody else whatever their staff flag. Signing in is the console's job."""

    def __init__(self, sections: dict[Any, type[admin.ModelAdmin]]) -> None:
        super().__init__()
        for model, pages in sections.items():
            self.register(model, pages)
        self.sections = {model: self.get_model_admin(model) for model in sections}

    def has_permission(self, request: HttpRequest) -> bool:
        return roles.has_role(request.user, roles.ADMIN)

    def admin_view(self, view: Callable[..., Any], cacheable: bool = False) -> Any:
        return guarded(view, roles.ADMIN)

    def get_urls(self) -> list[Any]:
        return [path("", self.admin_view(self.front_page), name="index")] + [
            path(address_of(model), include(pages.urls)) for model, pages in self.sections.items()
        ]

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        listed = [pages for pages in self.sections.values() if cast(Audited, pages).is_listed()]
        return {"sections": [(pages, admin_url(pages.opts, "changelist")) for pages in listed]}

    def front_page(self, request: HttpRequest) -> HttpResponse:
        changes = Event.objects.filter(run=None).exclude(actor="").order_by("-id")[:RECENT_CHANGES]
        return render(request, "waypost/admin/index.html", self.each_context(request) | {"events": changes})
