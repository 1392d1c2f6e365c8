from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import include, path, reverse

from waypost.approvals import roles
from waypost.console.access import require_role
from waypost.runs.models import Event

RECENT_CHANGES = 8


def address_of(model: Any) -> str:
    """By the package that the model belongs to, as in runs/retrypolicy/."""
    return f"{model.__module__.partition('.models')[0].rpartition('.')[2]}/{model._meta.model_name}/"


class Site(admin.AdminSite):
    """Open to the admin role, and to nobody else whatever their staff flag. Signing in is the console's job."""

    def has_permission(self, request: HttpRequest) -> bool:
        return roles.has_role(request.user, roles.ADMIN)

    def admin_view(self, view: Callable[..., Any], cacheable: bool = False) -> Any:
        return require_role(roles.ADMIN)(super().admin_view(view, cacheable))

    def get_urls(self) -> list[Any]:
        return [path("", self.admin_view(self.index), name="index")] + [
            path(address_of(model), include(pages.urls)) for model, pages in self._registry.items()
        ]

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        sections = [
            (pages, reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist"))
            for model, pages in self._registry.items()
        ]
        return {"sections": sections}

    def index(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> TemplateResponse:
        changes = Event.objects.filter(run=None).exclude(actor="").order_by("-id")[:RECENT_CHANGES]
        return TemplateResponse(request, "console/admin/index.html", self.each_context(request) | {"events": changes})
