"""Finds tenants by name."""

from waypost.runs import conf, tenancy
from waypost.runs.errors import Refused
from waypost.runs.models import Tenant
from waypost.runs.text import clean


def named(name: str) -> Tenant:
    if isinstance(name, str) and (tenant := Tenant.objects.filter(name=clean(name)).first()):
        return tenant
    # The others are not listed, since a customer may get to read this.
    raise Refused(f"There is no tenant named {name!r:.60}. `{conf.program()} tenant add` makes one.")


def visible_names() -> list[str]:
    if (names := tenancy.visible()) is None:
        return list(Tenant.objects.values_list("name", flat=True))
    return sorted(names - {tenancy.NO_TENANT})
