"""Roles are Django groups. Every role may view, and `admin` may do everything."""

from typing import Any

from django.contrib.auth import get_user_model

from waypost.runs.database import prepared
from waypost.runs.errors import Refused
from waypost.runs.text import clean

VIEWER, REVIEWER, OPERATOR, ADMIN = ROLES = ("viewer", "reviewer", "operator", "admin")
GROUPS = "SELECT name FROM auth_group JOIN auth_user_groups ON group_id = auth_group.id WHERE user_id = %s"


def groups_of(user: Any) -> set[str]:
    """Loaded once per user object, which lives for one request or command."""
    if not (user.is_authenticated and user.is_active):
        return set()
    if not hasattr(user, "_waypost_groups"):
        names = {name for (name,) in prepared.rows(GROUPS, [user.pk])}
        user._waypost_groups = names | {ADMIN} if user.is_superuser else names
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
