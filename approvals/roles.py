"""Roles are Django groups. Every role may view, and `admin` may do everything."""

from typing import Any

from django.contrib.auth import get_user_model

from runs.errors import Refused
from runs.text import clean

VIEWER, REVIEWER, OPERATOR, ADMIN = ROLES = ("viewer", "reviewer", "operator", "admin")


def groups_of(user: Any) -> set[str]:
    """Loaded once per user object, which lives for one request or command."""
    if not (user.is_authenticated and user.is_active):
        return set()
    if not hasattr(user, "_waypost_groups"):
        user._waypost_groups = set(user.groups.values_list("name", flat=True)) | (
            {ADMIN} if user.is_superuser else set()
        )
    return user._waypost_groups


def has_role(user: Any, role: str) -> bool:
    return not groups_of(user).isdisjoint(ROLES if role == VIEWER else (role, ADMIN))


def user_named(name: str) -> Any:
    user = get_user_model().objects.filter(username=clean(name)).first()
    if user is None:
        raise Refused(f"There is no user named {name!r}. `waypost adduser` makes one.")
    if not user.is_active:
        raise Refused(f"The user {name} is deactivated.")
    return user
