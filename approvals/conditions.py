"""Evaluates a rule's condition on a call's arguments, given as plain JSON."""

import operator
from typing import Any

from django.db import models

from waypost.runs.codec.keeping import number


class Operator(models.TextChoices):
    AT_LEAST = ">=", "is at least"
    OVER = ">", "is over"
    AT_MOST = "<=", "is at most"
    UNDER = "<", "is under"
    MAGNITUDE = "abs>=", "is, with either sign, at least"
    EQUALS = "==", "is"
    DIFFERS = "!=", "is not"
    CONTAINS = "contains", "contains"


NUMERIC = {
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
    "abs>=": lambda found, limit: found.copy_abs() >= limit,
}


class Undecidable(ValueError):
    """The condition cannot be evaluated on these arguments, which counts as a match."""


def holds(arguments: Any, path: str, how: str, value: str) -> bool:
    found = _follow(arguments, path)
    if how in NUMERIC:
        left, right = number(found), number(value)
        if left is None or right is None:
            raise Undecidable(f"{path if left is None else value} is not a number")
        return NUMERIC[how](left, right)
    if how == Operator.CONTAINS and isinstance(found, str):
        return value.casefold() in found.casefold()
    if how == Operator.CONTAINS and isinstance(found, list):
        return any(_same(item, value, path) for item in found)
    if how in (Operator.EQUALS, Operator.DIFFERS):
        return _same(found, value, path) == (how == Operator.EQUALS)
    raise Undecidable(f"{how} does not apply to {path}")


def _follow(found: Any, path: str) -> Any:
    for part in path.split("."):
        if isinstance(found, dict) and part in found:
            found = found[part]
        elif isinstance(found, list) and part.isdecimal() and int(part) < len(found):
            found = found[int(part)]
        else:
            raise Undecidable(f"the call has no {path}")
    return found


def _same(found: Any, value: str, path: str) -> bool:
    if isinstance(found, dict | list):
        raise Undecidable(f"{path} is not a single value")
    if (left := number(found)) is not None and (right := number(value)) is not None:
        return left == right
    return ("null" if found is None else str(found)).strip().casefold() == value.strip().casefold()
