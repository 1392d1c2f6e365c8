"""Stored values for pages: a fixed number of queries, and never more than a browser can show."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from waypost.runs.declarations.parameters import masked
from waypost.runs.state import blobs
from waypost.tools.models import Effect

SHOWN_CHARACTERS = 200_000

Stored = bytes | memoryview


def bounded(value: Any) -> Any:
    text = json.dumps(value, ensure_ascii=False, default=str)
    if len(text) <= SHOWN_CHARACTERS:
        return value
    return f"{text[:SHOWN_CHARACTERS]}… (cut here, of {len(text):,} characters)"


def hint(stored: Stored, secret: Iterable[str] = ()) -> Any:
    """Costs no query: a value that is kept as a blob is only mentioned."""
    return "(a large value)" if blobs.pointee(bytes(stored)) else masked(blobs.readable(stored), list(secret))


def arguments_of(effects: Sequence[Effect]) -> list[Any]:
    values = blobs.readable_all([effect.arguments for effect in effects])
    return [bounded(masked(value, effect.secret)) for effect, value in zip(effects, values, strict=True)]
