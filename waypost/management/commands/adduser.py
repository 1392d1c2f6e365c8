import getpass
import os
import sys
from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.models import Group, User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction

from waypost.approvals import roles
from waypost.management.base import WaypostCommand, operator_name
from waypost.runs.errors import Refused
from waypost.runs.state import events


class Command(WaypostCommand):
    help = "Add a user. The password comes from WAYPOST_PASSWORD, or else from a prompt."
    prints_data = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")
        parser.add_argument("--role", required=True, action="append", choices=roles.ROLES, help="may be repeated")
        parser.add_argument("--group", action="append", default=[], help="a group that approval rules can name")
        parser.add_argument("--email", default="", help="where notifications go")

    def handle(self, *, name: str, role: list[str], group: list[str], email: str, **options: Any) -> None:
        if misplaced := [one for one in group if one in roles.ROLES]:
            raise Refused(f"{misplaced[0]} is a role. Give it with --role, if {name} is to have it.")
        user = User(username=name, email=email, is_staff=roles.ADMIN in role)
        try:
            user.full_clean(exclude=["password"])
            for one in group:
                Group(name=one).clean_fields()
            validate_password(password := _password(), user)
        except ValidationError as error:
            raise Refused(f"{name} was not added. {' '.join(error.messages)}") from None
        user.set_password(password)
        with transaction.atomic():
            user.save()
            user.groups.set([Group.objects.get_or_create(name=one)[0] for one in (*role, *group)])
            events.log(None, "user.added", actor=operator_name(None), user=name, groups=[*role, *group])
        self.stdout.write(f"Added {name} as {' and '.join(role)}.")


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
