"""In which tenants a user's roles count."""

from collections.abc import Iterable
from typing import Any

from waypost.approvals import roles
from waypost.approvals.models import TenantGrant
from waypost.runs.errors import Refused
from waypost.runs.tenancy import NO_TENANT


def stored(user: Any) -> list[str] | None:
    """None for a user who was never given one."""
    return TenantGrant.objects.filter(user=user).values_list("tenants", flat=True).first()


def store(user: Any, tenants: Iterable[str]) -> None:
    TenantGrant.objects.update_or_create(user=user, defaults={"tenants": sorted(set(tenants))})
    vars(user).pop("_waypost_tenants", None)


def visible_to(user: Any) -> frozenset[str] | None:
    """None if nothing is hidden from them. Loaded once per user object, like the roles."""
    if not roles.has_role(user, roles.VIEWER):
        return frozenset()
    if not hasattr(user, "_waypost_tenants"):
        names = [TenantGrant.ALL]
        if roles.is_confined(user):
            names = [NO_TENANT] if (granted := stored(user)) is None else granted
        user._waypost_tenants = None if TenantGrant.ALL in names else frozenset(names)
    return user._waypost_tenants


def covers(user: Any, tenant: str) -> bool:
    return (names := visible_to(user)) is None or tenant in names


def for_submission(user: Any, wanted: str | None, *, in_person: bool = False) -> str:
    """The tenant of a run that this user submits. It does not say whether one that they lack exists.

    A project's own code may name any tenant for a user who was never given a grant, such as one of its customers.
    """
    names: Iterable[str] | None
    if in_person:
        names = visible_to(user)
    else:
        names = stored(user) if user else None
        names = None if names is None or TenantGrant.ALL in names or roles.has_role(user, roles.ADMIN) else names
    if names is None or (wanted or NO_TENANT) in (own := sorted(names)):
        return wanted or NO_TENANT
    if not wanted and len(own) == 1:
        return own[0]
    asked = f"the tenant {wanted!r:.60}" if wanted else "no tenant"
    raise Refused(f"{user.get_username()} cannot submit a run with {asked}. They may submit for: {in_words(own)}.")


def in_words(tenants: Iterable[str]) -> str:
    special = {NO_TENANT: "runs with no tenant", TenantGrant.ALL: "all tenants"}
    return ", ".join(special.get(name, name) for name in tenants) or "nothing"
