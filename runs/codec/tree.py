"""From Python values to JSON trees. What JSON lacks becomes an object with one key, a tag that starts with `$`."""

import base64
import dataclasses
import json
import math
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID

from waypost.runs import limits
from waypost.runs.errors import RECORDABLE, Recordable

# Python refuses to turn much longer integers into decimal text and back.
LONGEST_PLAIN_INTEGER_BITS = 4000
STORED_AS_TEXT = (Fraction, IPv4Address, IPv4Network, IPv6Address, IPv6Network)
NO_DEFAULT = object()


class Unstorable(TypeError):
    """The value cannot be written to the journal. The message completes "It cannot be stored: …"."""


def to_tree(value: Any, *, canonical: bool = False, depth: int = 0) -> Any:
    kind = type(value)
    if value is None or kind is str or kind is bool:
        return value
    if depth > limits.VALUE_NESTING:
        raise Unstorable(f"it is nested more than {limits.VALUE_NESTING} levels deep, or contains itself")
    if kind is dict:
        # The arguments of every call come through here, and most need no closer look.
        is_plain = not canonical and depth < limits.VALUE_NESTING and is_flat(value)
        return dict(value) if is_plain else _mapping(value, canonical, depth + 1)
    if isinstance(value, Enum):
        return {"$enum": [kind.__name__, to_tree(value.value, canonical=canonical, depth=depth + 1)]}
    if isinstance(value, int):
        return int(value) if value.bit_length() <= LONGEST_PLAIN_INTEGER_BITS else {"$int": hex(value)}
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"$float": repr(float(value))}
    if isinstance(value, Mapping):
        return _mapping(value, canonical, depth + 1)
    if isinstance(value, list | deque):
        return _items(value, canonical, depth + 1)
    if isinstance(value, tuple):
        return {"$tuple": _items(value, canonical, depth + 1)}
    if isinstance(value, set | frozenset):
        tag = "$frozenset" if isinstance(value, frozenset) else "$set"
        return {tag: sorted(_items(value, canonical, depth + 1), key=json.dumps)}
    if isinstance(value, Recordable) and RECORDABLE.get(kind.__name__) is kind:
        return {"$error": [kind.__name__, str(value), _mapping(value.facts(), canonical, depth + 1)]}
    fields = _fields(value, canonical)
    if fields is not None:
        return {"$object": [kind.__name__, _mapping(fields, canonical, depth + 1)]}
    return _scalar(value, canonical)


def is_flat(value: Any) -> bool:
    """Whether it is a dict that is its own tree, as the arguments of most calls are."""
    if type(value) is not dict:
        return False
    for key, item in value.items():
        kind = type(item)
        if type(key) is not str or "$" in key:
            return False
        if not (kind is str or (kind is int and -(2**62) < item < 2**62) or kind is bool or item is None):
            return False
    return True


def _items(values: Iterable[Any], canonical: bool, depth: int) -> list[Any]:
    return [to_tree(item, canonical=canonical, depth=depth) for item in values]


def _mapping(value: Mapping[Any, Any], canonical: bool, depth: int) -> Any:
    if all(type(key) is str and not key.startswith("$") for key in value):
        keys = sorted(value) if canonical else value
        return {key: to_tree(value[key], canonical=canonical, depth=depth) for key in keys}
    pairs = [_items(pair, canonical, depth) for pair in value.items()]
    return {"$dict": sorted(pairs, key=json.dumps) if canonical else pairs}


def _fields(value: Any, canonical: bool) -> dict[str, Any] | None:
    """A dataclass's or model's fields. Fingerprints leave defaults out, so a field can be added under open runs."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        declared = {field.name: (field.default, field.default_factory) for field in dataclasses.fields(value)}
        fields = {name: getattr(value, name) for name in declared if hasattr(value, name)}
    elif _is_instance(value, "pydantic.main", "BaseModel"):
        declared = {name: (field.default, field.default_factory) for name, field in type(value).model_fields.items()}
        fields = {name: getattr(value, name) for name in declared if hasattr(value, name)} | (value.model_extra or {})
    else:
        return None
    if canonical:
        return {name: item for name, item in fields.items() if not _is_default(item, declared.get(name))}
    return fields


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Imports nothing. Another thread may be halfway through the module, and then the class has no instance yet."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, vars(loaded).get(name, ()))


def _is_default(value: Any, declared: tuple[Any, Any] | None) -> bool:
    default, factory = declared or (NO_DEFAULT, None)
    if factory in (list, dict, set):
        default = factory()
    return type(value) is type(default) and value == default


def _scalar(value: Any, canonical: bool) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Decimal):
        return {"$decimal": _without_trailing_zeros(value) if canonical else str(value)}
    if isinstance(value, datetime):
        return {"$datetime": [value.isoformat(), getattr(value.tzinfo, "key", None), value.fold]}
    if isinstance(value, date):
        return {"$date": value.isoformat()}
    if isinstance(value, time):
        return {"$time": value.isoformat()}
    if isinstance(value, timedelta):
        return {"$timedelta": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, UUID):
        return {"$uuid": str(value)}
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, PurePath):
        return {"$path": str(value)}
    if hasattr(value, "get_secret_value"):
        raise Unstorable("it holds a secret, and secrets stay out of the journal; read it from the environment")
    if isinstance(value, STORED_AS_TEXT) or _is_instance(value, "pydantic.networks", "AnyUrl"):
        return str(value)
    raise Unstorable(f"it holds a {type(value).__qualname__}; use plain data, a dataclass or a pydantic model")


def _without_trailing_zeros(value: Decimal) -> str:
    # Decimal.normalize would round to the precision of the current context.
    sign, digits, exponent = value.as_tuple()
    if not isinstance(exponent, int):
        return str(value)
    text = "".join(map(str, digits)).rstrip("0")
    return f"{'-' * sign}{text}E{exponent + len(digits) - len(text)}" if text else "0"
