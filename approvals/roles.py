"""Roles are Django groups, such as `waypost:admin`. Every role may view, and `admin` may do everything."""

from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.core.exceptions import ObjectDoesNotExist
from django.db.models import Exists, Q, QuerySet

from waypost.runs import conf
from waypost.runs.errors import Refused
from waypost.runs.models import Tenant
from waypost.runs.text import clean

VIEWER, REVIEWER, OPERATOR, ADMIN = ROLES = ("viewer", "reviewer", "operator", "admin")
GROUPS = {role: f"waypost:{role}" for role in ROLES}


def group_named(name: str) -> Group:
    """A role's bare name always means the role, so a host project's own group `admin` is nothing to Waypost."""
    return Group.objects.get_or_create(name=GROUPS.get(name, name))[0]


def known_groups() -> QuerySet[Group]:
    return Group.objects.exclude(name__in=ROLES).order_by("name")


def groups_of(user: Any) -> set[str]:
    """With each role under both its names. Loaded once per user object, which lives for one request or command."""
    if not (user.is_authenticated and user.is_active):
        return set()
    if not hasattr(user, "_waypost_groups"):
        # Asked along, so that an installation with no tenants spends no query on them.
        found = dict(user.groups.values_list("name", Exists(Tenant.objects.all())))
        names, user._waypost_among_tenants = set(found) - set(ROLES), any(found.values())
        names |= {GROUPS[ADMIN]} if user.is_superuser else set()
        user._waypost_groups = names | {role for role, group in GROUPS.items() if group in names}
    return user._waypost_groups


def has_role(user: Any, role: str) -> bool:
    return not groups_of(user).isdisjoint(ROLES if role == VIEWER else (role, ADMIN))


def lack(user: Any, role: str, what: str = "This") -> str:
    """What to tell a user who does not have the role; empty if they do."""
    needed = "a role" if role == VIEWER else f"the {role} role"
    return "" if has_role(user, role) else f"{what} needs {needed}, which an admin can give to {user}."


def is_confined(user: Any) -> bool:
    """Whether a grant decides where their roles count: there are tenants, and they are no admin."""
    return has_role(user, VIEWER) and not has_role(user, ADMIN) and user._waypost_among_tenants


def holders(role: str = VIEWER) -> QuerySet[Any]:
    """Deactivated ones too, since `is_active` need not be a column."""
    groups = [GROUPS[one] for one in (ROLES if role == VIEWER else (role, ADMIN))]
    users = get_user_model()._default_manager
    return users.filter(Q(pk__in=users.filter(groups__name__in=groups).values("pk")) | Q(is_superuser=True))


def address_of(user: Any) -> str:
    return getattr(user, user.get_email_field_name(), None) or ""


def find_user(name: str) -> Any:
    model = get_user_model()
    try:
        return model._default_manager.get_by_natural_key(clean(name))
    except ObjectDoesNotExist:
        return None


def user_named(name: str) -> Any:
    if (user := find_user(name)) is None:
        raise Refused(f"There is no user named {name!r}. `{conf.program()} adduser` makes one.")
    if not user.is_active:
        raise Refused(f"The user {name} is deactivated.")
    return user
