"""Keyset pages. A cursor names the last row seen, so rows that come and go meanwhile shift nothing."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.utils.http import urlsafe_base64_decode, urlsafe_base64_encode
from pydantic import BaseModel, Field

from waypost.api.gate import Problem
from waypost.api.routing import reply
from waypost.reports import Report

Describe = Callable[[list[Any]], list[Report]]


class Paging(BaseModel):
    limit: int = Field(50, ge=1, le=500)
    cursor: str = Field("", description="`next` of the page before")


def by_number(rows: QuerySet[Any], paging: Paging, describe: Describe) -> HttpResponse:
    """For rows with a serial id, oldest first."""
    if paging.cursor:
        rows = rows.filter(id__gt=_read(paging.cursor, int)[0])
    return _page(rows.order_by("id"), paging, describe, lambda row: [row.id])


def by_age(rows: QuerySet[Any], paging: Paging, describe: Describe, *, newest_first: bool = False) -> HttpResponse:
    """For rows with a random id and `created_at`."""
    sign, beyond = ("-", "lt") if newest_first else ("", "gt")
    if paging.cursor:
        at, id = _read(paging.cursor, _moment, UUID)
        # The first condition follows from the second, and lets the index start at the cursor.
        rows = rows.filter(Q(**{f"created_at__{beyond}e": at}), ~Q(created_at=at) | Q(**{f"id__{beyond}": id}))
    return _page(
        rows.order_by(f"{sign}created_at", f"{sign}id"), paging, describe, lambda row: [row.created_at, row.id]
    )


def _page(rows: QuerySet[Any], paging: Paging, describe: Describe, place: Callable[[Any], list[Any]]) -> HttpResponse:
    found = list(rows[: paging.limit + 1])
    shown = found[: paging.limit]
    is_last = len(found) == len(shown)
    cursor = None if is_last else urlsafe_base64_encode(json.dumps(list(map(str, place(shown[-1])))).encode())
    return reply({"items": describe(shown), "next": cursor})


def _read(cursor: str, *kinds: Callable[[str], Any]) -> list[Any]:
    try:
        parts = json.loads(urlsafe_base64_decode(cursor[:200]))
        return [kind(str(part)) for kind, part in zip(kinds, parts, strict=True)]
    except (ValueError, TypeError):
        raise Problem(422, "cursor: this is not the `next` of a page of this list.") from None


def _moment(text: str) -> datetime:
    if not text.endswith("+00:00"):
        raise ValueError(text)
    return datetime.fromisoformat(text)
