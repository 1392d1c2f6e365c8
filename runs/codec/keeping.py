"""Undoes what validators did to a value that had been through them already, such as euros to cents a second time."""

import dataclasses
from decimal import Decimal, InvalidOperation
from typing import Any

from waypost.runs.codec.typed import Mismatch

NUMBERS = (int, float, Decimal)
COLLECTIONS = (list, tuple, set, frozenset)


def kept(stored: Any, built: Any) -> Any:
    """The values of `stored` in the types of `built`. Raises Mismatch if a number cannot be had in its type."""
    if built is stored:
        return built
    if isinstance(stored, dict) and (dataclasses.is_dataclass(built) or hasattr(built, "__pydantic_fields_set__")):
        return _with_fields(stored, built)
    if type(stored) in (list, tuple) and type(built) in (list, tuple) and len(stored) == len(built):
        return type(built)(map(kept, stored, built))
    if type(stored) is type(built) is dict and stored.keys() == built.keys():
        return {key: kept(stored[key], item) for key, item in built.items()}
    if type(stored) is type(built):
        return stored if _types_in(stored) == _types_in(built) else built
    if type(built) in NUMBERS and (given := number(stored)) is not None and given != number(built):
        if number(same := type(built)(given)) != given:
            raise Mismatch(f"{stored} would become {built}")
        return same
    return built


def _with_fields(stored: dict[Any, Any], built: Any) -> Any:
    for name, value in stored.items():
        now = getattr(built, name, value) if isinstance(name, str) else value
        if (same := kept(value, now)) is not now and not isinstance(getattr(type(built), name, None), property):
            object.__setattr__(built, name, same)
    return built


def number(value: Any) -> Decimal | None:
    """None unless it is a finite number, or text that spells one."""
    try:
        parsed = Decimal(str(value)) if type(value) in (*NUMBERS, str) else None
    except InvalidOperation:
        return None
    return parsed if parsed is not None and parsed.is_finite() else None


def _types_in(value: Any) -> set[type]:
    items = value.items() if isinstance(value, dict) else value if isinstance(value, COLLECTIONS) else ()
    return {type(value)}.union(*map(_types_in, items))
