from typing import TypeVar

from django.db import models
from django.db.models import Exists, OuterRef, Q

from waypost.runs import tenancy

M = TypeVar("M", bound=models.Model)


class Scoped(models.Manager[M]):
    """Leaves out the rows of tenants that are not visible, so that no view has to remember to."""

    def get_queryset(self) -> models.QuerySet[M]:
        rows = super().get_queryset()
        return rows if (names := tenancy.visible()) is None else rows.filter(_belongs_to(self.model, sorted(names)))


def _belongs_to(model: type[models.Model], tenants: list[str]) -> Q:
    if hasattr(model, "tenant"):
        return Q(tenant__in=tenants)
    runs = model._meta.apps.get_model("waypost", "Run")._base_manager
    through_run = Q(Exists(runs.filter(id=OuterRef("run_id"), tenant__in=tenants)))
    # An identity outlives its run.
    return through_run | Q(run=None, once_tenant__in=tenants) if hasattr(model, "once_tenant") else through_run
