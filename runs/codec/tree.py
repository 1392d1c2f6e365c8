"""From Python values to JSON trees. What JSON lacks becomes an object with one key, a tag that starts with `$`.

`{"$as": [tree, details]}` adds what only restoring needs, such as the class or the fields that are unset. People and
fingerprints never see details, and a tree without them is restored by its annotation alone.
"""

import base64
import dataclasses
import json
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from waypost.runs import limits
from waypost.runs.codec import classes
from waypost.runs.errors import RECORDABLE, Recordable

# Python refuses to turn much longer integers into decimal text and back.
LONGEST_PLAIN_INTEGER_BITS = 4000
NO_DEFAULT = object()
NEED_NO_DETAILS = {int, float, list, tuple, set, frozenset, bytes, Decimal, datetime, date, UUID, type(Path())}


class Form(Enum):
    BARE = auto()
    CANONICAL = auto()
    DETAILED = auto()
    # Inside an attribute, which is stored whole or not at all. Giving up early keeps a cycle cheap.
    ATTRIBUTE = auto()


class Unstorable(TypeError):
    """The value cannot be written to the journal. The message completes "It cannot be stored: …"."""

    path = ""

    def __str__(self) -> str:
        what, semicolon, advice = super().__str__().partition("; ")
        return f"{what} at {self.path.lstrip('.'):.200}{semicolon}{advice}" if self.path else super().__str__()


def to_tree(value: Any, *, canonical: bool = False, detailed: bool = False) -> Any:
    return _tree(value, Form.CANONICAL if canonical else Form.DETAILED if detailed else Form.BARE, 0)


def _tree(value: Any, form: Form, depth: int) -> Any:
    kind = type(value)
    if value is None or kind is str or kind is bool:
        return value
    if depth > limits.VALUE_NESTING:
        raise Unstorable(f"it is nested more than {limits.VALUE_NESTING} levels deep, or contains itself")
    if kind is int and value.bit_length() <= LONGEST_PLAIN_INTEGER_BITS:
        return value
    if kind is dict:
        # The arguments of every call come through here, and most need no closer look.
        if depth < limits.VALUE_NESTING and is_flat(value):
            return dict(sorted(value.items()) if form is Form.CANONICAL else value)
        return _mapping(value, form, depth + 1)
    if kind is list:
        return _items(value, form, depth + 1)
    tree = _content(value, form, depth + 1)
    if kind in NEED_NO_DETAILS or form is Form.BARE or form is Form.CANONICAL:
        return tree
    return {"$as": [tree, details]} if (details := _details(value, form, depth + 1)) else tree


def _content(value: Any, form: Form, depth: int) -> Any:
    kind: type = type(value)
    if _is_only_fields(kind):
        return {"$object": [kind.__name__, _mapping(_fields(value, form), form, depth)]}
    if isinstance(value, Enum):
        return {"$enum": [kind.__name__, _tree(value.value, form, depth)]}
    if isinstance(value, int):
        return int(value) if value.bit_length() <= LONGEST_PLAIN_INTEGER_BITS else {"$int": hex(value)}
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"$float": repr(float(value))}
    if isinstance(value, list | deque):
        return _items(value, form, depth)
    if isinstance(value, Mapping):
        return _mapping(value, form, depth)
    if isinstance(value, tuple):
        return {"$tuple": _items(value, form, depth)}
    if isinstance(value, set | frozenset):
        tag = "$frozenset" if isinstance(value, frozenset) else "$set"
        return {tag: sorted(_items(value, form, depth), key=lambda item: json.dumps(bare(item)))}
    if isinstance(value, Recordable) and RECORDABLE.get(kind.__name__) is kind:
        return {"$error": [kind.__name__, str(value), _mapping(value.facts(), form, depth)]}
    return _scalar(value, form)


@lru_cache(maxsize=1024)
def _is_only_fields(kind: type) -> bool:
    is_more = issubclass(kind, Enum | int | float | list | deque | Mapping | tuple | set | frozenset)
    return not is_more and RECORDABLE.get(kind.__name__) is not kind and classes.has_fields(kind)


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


def tag_of(tree: Any) -> str:
    if isinstance(tree, dict) and len(tree) == 1 and (key := next(iter(tree))).startswith("$"):
        return key
    return ""


def bare(tree: Any) -> Any:
    """Without its details."""
    if isinstance(tree, list):
        return [bare(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    return bare(tree["$as"][0]) if "$as" in tree else {key: bare(item) for key, item in tree.items()}


def _items(values: Iterable[Any], form: Form, depth: int) -> list[Any]:
    trees: list[Any] = []
    try:
        for item in values:
            trees.append(item if type(item) is str else _tree(item, form, depth))
    except Unstorable as error:
        error.path = f"[{len(trees)}]{error.path}"
        raise
    return trees


def _mapping(value: Mapping[Any, Any], form: Form, depth: int) -> Any:
    key, trees, pairs = None, {}, []
    try:
        if all(type(key) is str and not key.startswith("$") for key in value):
            for key in sorted(value) if form is Form.CANONICAL else value:
                trees[key] = item if type(item := value[key]) is str else _tree(item, form, depth)
            return trees
        for key, item in value.items():
            pairs.append([_tree(key, form, depth), _tree(item, form, depth)])
    except Unstorable as error:
        error.path = f".{key}{error.path}" if isinstance(key, str) else f"[{key!r:.40}]{error.path}"
        raise
    return {"$dict": sorted(pairs, key=json.dumps) if form is Form.CANONICAL else pairs}


def _fields(value: Any, form: Form) -> dict[str, Any]:
    """A dataclass's or model's fields. Fingerprints leave defaults out, so a field can be added under open runs."""
    kind: type = type(value)
    defaults = _defaults(kind)
    fields = {name: item for name in defaults if (item := getattr(value, name, NO_DEFAULT)) is not NO_DEFAULT}
    if not dataclasses.is_dataclass(value):
        fields |= value.model_extra or {}
    if form is Form.CANONICAL:
        for name, default in defaults.items():
            if name in fields and type(fields[name]) is type(default) and fields[name] == default:
                del fields[name]
    return fields


@lru_cache(maxsize=1024)
def _defaults(kind: Any) -> dict[str, Any]:
    declared = (
        {one.name: one for one in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else kind.model_fields
    )
    return {
        name: one.default_factory() if one.default_factory in (list, dict, set) else one.default
        for name, one in declared.items()
    }


def _details(value: Any, form: Form, depth: int) -> dict[str, Any]:
    """Empty where the tree alone gives an equal value, and nothing better can be had."""
    kind: Any = type(value)
    if classes.OURS.get(kind.__name__) is kind:
        return {}
    if isinstance(value, time):
        zone = getattr(value.tzinfo, "key", None)
        return {"zone": zone, "fold": value.fold} if zone or value.fold else {}
    named: dict[str, Any] = {"class": classes.path_of(kind)}
    if isinstance(value, Enum | PurePath) or classes.is_text(kind):
        return named
    if isinstance(value, Mapping) and not classes.reads_as_dict(value):
        return {"lost": f"a {kind.__name__} would not come back as it is, so make a dict of it"}
    if isinstance(value, classes.BUILT_IN):
        return _details_of_built_in(value, named)
    if isinstance(value, Mapping) or not classes.has_fields(kind):
        return {}
    if classes.is_model(kind) and (unset := [name for name in kind.model_fields if name not in value.model_fields_set]):
        named["unset"] = unset
    for name, item in classes.attributes(value).items():
        try:
            tree = _tree(item, Form.ATTRIBUTE, depth)
        except Unstorable:
            if form is Form.ATTRIBUTE:
                raise
            # Such as a client or a lock, which its class may make anew.
            named.setdefault("remade", {})[name] = type(item).__name__
        else:
            named.setdefault("attributes", {})[name] = tree
    return named


def _details_of_built_in(value: Any, named: dict[str, Any]) -> dict[str, Any]:
    """A subclass's attributes stay out: a client library's answer may hold the account's key in one."""
    is_whole = named["class"][0] != ":" and classes.is_only_content(value)
    if isinstance(value, deque):
        return (named if is_whole else {"class": "collections:deque"}) | {"maxlen": value.maxlen}
    if isinstance(value, defaultdict) and (factory := value.default_factory):
        name = getattr(factory, "__name__", "")
        if classes.FACTORIES.get(name) is not factory:
            return {}
        named["factory"] = name
    return named if is_whole else {}


def _scalar(value: Any, form: Form) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Decimal):
        return {"$decimal": _without_trailing_zeros(value) if form is Form.CANONICAL else str(value)}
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
        raise Unstorable("it holds a secret; secrets stay out of the journal, so read it from the environment")
    if classes.is_text(type(value)):
        return str(value)
    raise Unstorable(f"it holds a {type(value).__qualname__}; use plain data, a dataclass or a pydantic model")


def _without_trailing_zeros(value: Decimal) -> str:
    # Decimal.normalize would round to the precision of the current context.
    sign, digits, exponent = value.as_tuple()
    if not isinstance(exponent, int):
        return str(value)
    text = "".join(map(str, digits)).rstrip("0")
    return f"{'-' * sign}{text}E{exponent + len(digits) - len(text)}" if text else "0"
