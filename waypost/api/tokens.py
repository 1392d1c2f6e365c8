"""Makes, checks and revokes API tokens."""

import hashlib
import secrets
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from waypost.api.models import Token
from waypost.approvals import roles
from waypost.runs import conf
from waypost.runs.database import clock
from waypost.runs.errors import Refused
from waypost.runs.state import events
from waypost.runs.text import clean, require_label

# So that a busy client does not write a row with every request.
USE_NOTED_EVERY = timedelta(minutes=1)


def everything() -> QuerySet[Any]:
    return Token.objects.select_related("user").annotate(now=clock.expression())


def state(token: Token, now: datetime) -> str:
    if token.revoked_at:
        return "revoked"
    if token.expires_at and token.expires_at <= now:
        return "expired"
    return "active" if token.user.is_active else "suspended"


@transaction.atomic
def add(user: Any, name: str, *, lifetime: timedelta | None = None, actor: str = "") -> tuple[Token, str]:
    """Returns the row and the secret, which cannot be had again."""
    if not roles.has_role(user, roles.VIEWER):
        raise Refused(f"{user.get_username()} has no role, so a token of theirs could do nothing.")
    prefix, now = f"wp_{secrets.token_hex(5)}", clock.now()
    secret = f"{prefix}_{secrets.token_hex(32)}"
    token = Token.objects.create(
        user=user,
        name=require_label(name, "A token's name"),
        prefix=prefix,
        digest=_digest(secret),
        created_at=now,
        expires_at=now + lifetime if lifetime else None,
    )
    _log(token, "token.added", actor)
    return token, secret


def named(prefix: str) -> Token:
    # Whoever has found a leaked token will paste all of it.
    prefix = "_".join(clean(prefix).split("_")[:2])
    if token := Token.objects.filter(prefix=prefix).first():
        return token
    raise Refused(f"There is no token {prefix!r:.20}. `{conf.program()} token list` shows their ids.")


@transaction.atomic
def revoke(token: Token, *, actor: str = "") -> None:
    if not Token.objects.filter(id=token.id, revoked_at=None).update(revoked_at=clock.expression()):
        raise Refused(f"Token {token} is already revoked.")
    token.refresh_from_db()
    _log(token, "token.revoked", actor)


@transaction.atomic
def revoke_all(user: Any, *, actor: str = "") -> None:
    for token in Token.objects.select_for_update().filter(user=user, revoked_at=None).order_by("id"):
        revoke(token, actor=actor)


def user_of(secret: str) -> Any:
    token = everything().filter(digest=_digest(secret)).first()
    if token is None:
        raise Refused("That is not a token of this installation.")
    if (found := state(token, token.now)) != "active":
        raise Refused(f"This token is {found}." if token.user.is_active else "This token's user is deactivated.")
    if token.used_at is None or token.now - token.used_at > USE_NOTED_EVERY:
        Token.objects.filter(id=token.id).update(used_at=token.now)
    return token.user


def _digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _log(token: Token, kind: str, actor: str) -> None:
    events.log(None, kind, f"token:{token.id}", actor=actor, name=str(token), user=token.user.get_username())
