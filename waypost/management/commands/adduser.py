import getpass
import os
import sys
from argparse import ArgumentParser
from itertools import product
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction

from waypost import namesakes
from waypost.approvals import roles, tenant_grants
from waypost.approvals.models import TenantGrant
from waypost.management.base import WaypostCommand, operator_name
from waypost.runs import conf
from waypost.runs.errors import Refused
from waypost.runs.state import events, tenants
from waypost.runs.tenancy import NO_TENANT


class Command(WaypostCommand):
    help = "Add a user, or give roles to a host's. The password comes from WAYPOST_PASSWORD, or else from a prompt."
    prints_data = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")
        parser.add_argument("--role", required=True, action="append", choices=roles.ROLES, help="may be repeated")
        parser.add_argument("--group", action="append", default=[], help="a group that approval rules can name")
        parser.add_argument("--email", default="", help="where notifications go")
        parser.add_argument(
            "--tenant", action="append", default=[], metavar="T", help="where the roles count; may be repeated"
        )
        parser.add_argument("--all-tenants", action="store_true", help="the roles count in every run")

    def handle(self, *, name: str, role: list[str], group: list[str], email: str, **options: Any) -> None:
        if misplaced := [one for one in group if one in (*roles.ROLES, *roles.GROUPS.values())]:
            raise Refused(f"{misplaced[0]} is a role. Give it with --role, if {name} is to have it.")
        granted = _granted(role, options["tenant"], options["all_tenants"])
        known = None if conf.is_standalone() else roles.find_user(name)
        if known and options["tenant"] and roles.has_role(known, roles.ADMIN):
            raise Refused(f"{name} is an admin, and so sees every tenant.")
        if known:
            granted = _with_earlier_grant(known, role, granted)
        if known and email:
            raise Refused(f"{name} is a user of this project already, so their address is changed there.")
        try:
            for one in group:
                Group(name=one).clean_fields()
                if not Group.objects.filter(name=one).exists():
                    _refuse_namesake(Group(), "name", one)
            user = known or _new_user(name, email)
        except ValidationError as error:
            raise Refused(f"{name} was not added. {_causes(error)}") from None
        with transaction.atomic():
            if not known:
                user.save()
            user.groups.add(*map(roles.group_named, (*role, *group)))
            facts: dict[str, Any] = {"user": name, "groups": [*role, *group]}
            if granted:
                tenant_grants.store(user, granted)
                facts["tenants"] = tenant_grants.in_words(granted)
            events.log(None, "user.added", actor=operator_name(None), **facts)
        where = f" for {facts['tenants']}" if granted else ""
        self.stdout.write(f"Added {name} as {' and '.join(role)}{where}.")


def _granted(given_roles: list[str], names: list[str], everywhere: bool) -> list[str]:
    if names and everywhere:
        raise Refused("Give --tenant or --all-tenants, not both.")
    if names and roles.ADMIN in given_roles:
        raise Refused("An admin sees every tenant, so --tenant cannot go with that role.")
    return [TenantGrant.ALL] if everywhere else [tenants.named(name).name for name in names]


def _with_earlier_grant(user: Any, new_roles: list[str], granted: list[str]) -> list[str]:
    """A user has one grant for all their roles, so adding to either may give more than was asked for."""
    stored, asked = tenant_grants.stored(user), granted or [NO_TENANT]
    groups = set(user.groups.values_list("name", flat=True))
    old_roles = [role for role, group in roles.GROUPS.items() if group in groups]
    if (stored is None and not granted) or roles.ADMIN in (*old_roles, *new_roles):
        return granted
    if not old_roles:
        return asked

    def gives(given_roles: list[str], names: list[str], role: str, name: str) -> bool:
        return role in (*given_roles, roles.VIEWER) and not {name, TenantGrant.ALL}.isdisjoint(names)

    before, after = [NO_TENANT] if stored is None else stored, sorted({*asked, *(stored or ())})
    for role, name in product((*old_roles, *new_roles), after):
        if not gives(old_roles, before, role, name) and not gives(new_roles, asked, role, name):
            raise Refused(
                f"{user.get_username()} would also be {role} for {tenant_grants.in_words([name])}, since all of a "
                "user's roles count in the same tenants. An admin can set both on the user's page."
            )
    return after


def _new_user(name: str, email: str) -> Any:
    user = get_user_model()()
    setattr(user, user.get_email_field_name(), email)
    setattr(user, user.USERNAME_FIELD, name)
    user.full_clean(exclude=["password"])
    _refuse_namesake(user, user.USERNAME_FIELD, name)
    validate_password(password := _password(), user)
    user.set_password(password)
    return user


def _refuse_namesake(row: Any, field: str, name: str) -> None:
    if problem := namesakes.problem(row, field, name):
        raise ValidationError(problem)


def _causes(error: ValidationError) -> str:
    if conf.is_standalone() or not hasattr(error, "error_dict"):
        return " ".join(error.messages)
    causes = " ".join(f"{field}: {' '.join(messages)}" for field, messages in error.message_dict.items())
    return f"{causes} Make the account in the project; this command then gives it its roles."


def _password() -> str:
    if password := os.environ.get("WAYPOST_PASSWORD"):
        return password
    if not sys.stdin.isatty():
        raise Refused("There is no terminal to ask for a password on. Set WAYPOST_PASSWORD.")
    try:
        password = getpass.getpass("Password: ")
        if password != getpass.getpass("Again: "):
            raise Refused("The two passwords differ.")
    except EOFError:
        raise Refused("No password was given.") from None
    return password
