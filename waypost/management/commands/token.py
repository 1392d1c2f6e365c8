from argparse import ArgumentParser
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.contrib.auth import get_user_model

from waypost import reports
from waypost.api import tokens
from waypost.approvals import roles
from waypost.display import text
from waypost.management.base import WaypostCommand, operator_name
from waypost.runs import conf
from waypost.runs.durations import LONGEST
from waypost.runs.errors import Refused
from waypost.runs.text import clean


class Command(WaypostCommand):
    help = "Add, list or revoke API tokens. A token acts as its user, with that user's roles."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", choices=("add", "list", "revoke"))
        parser.add_argument("subject", nargs="?", metavar="USER|ID", help="whose to add or list; which to revoke")
        parser.add_argument("--name", help="with add: what it is for")
        parser.add_argument(
            "--days", type=int, metavar="N", help="with add: how long it works (default: until revoked)"
        )

    def handle(self, *, action: str, subject: str | None, name: str | None, days: int | None, **options: Any) -> None:
        if action != "add" and (name, days) != (None, None):
            raise Refused("--name and --days go with `token add`.")
        if action == "list":
            rows = tokens.everything().filter(
                **{f"user__{get_user_model().USERNAME_FIELD}": clean(subject)} if subject else {}
            )
            if subject and not rows:  # A deactivated user's are listed too.
                roles.user_named(subject)
            listed = [_report(token) for token in rows.order_by("id")]
            self.emit(listed, lambda: _lines(listed))
        elif action == "add":
            self._add(subject, name, days)
        elif not subject:
            raise Refused("Say which token: `token revoke ID`. `token list` shows their ids.")
        else:
            tokens.revoke(token := tokens.named(subject), actor=operator_name(None))
            self.emit(_report(tokens.everything().get(id=token.id)), lambda: [f"Token {token} is revoked."])

    def _add(self, user: str | None, name: str | None, days: int | None) -> None:
        if not user or not name:
            raise Refused("Say whose token it is and what it is for: `token add USER --name NAME`.")
        if days is not None and not 1 <= days <= LONGEST.days:
            raise Refused(f"--days must be from 1 to {LONGEST.days}.")
        lifetime = timedelta(days=days) if days else None
        token, secret = tokens.add(roles.user_named(user), name, lifetime=lifetime, actor=operator_name(None))
        self.emit(_report(tokens.everything().get(id=token.id)) | {"token": secret}, lambda: [secret])
        self.note("Keep it now: only its hash is stored, so it cannot be shown again.")


def _report(token: Any) -> reports.Report:
    return {
        "id": token.prefix,
        "name": token.name,
        "user": token.user.get_username(),
        "status": tokens.state(token, token.now),
        "created_at": reports.moment(token.created_at),
        "expires_at": reports.moment(token.expires_at),
        "used_at": reports.moment(token.used_at),
    }


def _lines(listed: list[reports.Report]) -> Iterator[str]:
    if not listed:
        return iter([f"There are no tokens. `{conf.program()} token add USER --name NAME` makes one."])
    rows = [(one["id"], one["name"], one["user"], one["status"], text.short_time(one["used_at"])) for one in listed]
    return text.table(("ID", "NAME", "USER", "STATUS", "LAST USED (UTC)"), rows)
