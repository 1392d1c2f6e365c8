"""Reaches the values inside an agent's arguments, through containers, dataclasses and pydantic models."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, TypeVar

from waypost.runs.codec.dropped import by_given_key

T = TypeVar("T")

COLLECTIONS = (list, tuple, set, frozenset, deque)


def parts(value: Any) -> Iterator[Any]:
    """A plain value, and then all that is in it, at any depth. Keys are not parts."""
    yield value
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from parts(item)


def instances(value: Any, kind: type[T]) -> list[T]:
    found: list[T] = []

    def note(one: T) -> T:
        found.append(one)
        return one

    mapped(value, kind, note)
    return found


def mapped(value: Any, kind: type[T], change: Callable[[T], Any]) -> Any:
    """With each `kind` in it changed. No validator runs again, and a part with nothing to change is not rebuilt."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, Mapping):
        pairs = list(value.items())
        return value if (new := mapped(pairs, kind, change)) is pairs else dict(new)
    if isinstance(value, COLLECTIONS):
        items = [mapped(item, kind, change) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return getattr(value, "_make", type(value))(items)
    if not (fields := _fields(value)) or (changed := mapped(fields, kind, change)) is fields:
        return value
    twin = copy.copy(value)
    for name, item in changed.items():
        object.__setattr__(twin, name, item)
    return twin


def empty_paths(given: Any, built: Any, place: str = "") -> Iterator[str]:
    """Where empty text became a path, which then cannot be told from `.`."""
    if getattr(built, "__pydantic_root_model__", False):
        built = built.root
    if isinstance(built, PurePath):
        if given == "":
            yield place.lstrip(".")
    elif isinstance(given, COLLECTIONS) and isinstance(built, set | frozenset):
        if "" in given and "" not in built and any(isinstance(item, PurePath) for item in built):
            yield place.lstrip(".")
    elif isinstance(given, COLLECTIONS) and isinstance(built, COLLECTIONS):
        for index, (old, new) in enumerate(zip(given, built, strict=False)):
            yield from empty_paths(old, new, f"{place}.{index}")
    elif isinstance(given, Mapping):
        for key, new in (by_given_key(given, built) or {}).items():
            yield from empty_paths(given.get(key), new, f"{place}.{key}")


def _fields(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(type(value)):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        names = getattr(type(value), "__pydantic_fields__", [])
    return {name: getattr(value, name) for name in names if hasattr(value, name)}
