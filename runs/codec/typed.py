"""From JSON trees back to Python values. Only classes that an annotation reaches are ever built."""

import base64
import dataclasses
import functools
import typing
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from waypost.runs.codec import keeping
from waypost.runs.errors import RECORDABLE, describe

T = TypeVar("T")
Classes = dict[str, type]

CONTAINERS = (list, tuple, set, frozenset, dict)
EXACT_WITHOUT_VALIDATION = (str, int, bool, float, bytes, dict, list, type(None))

_always: Classes = {}


class Mismatch(ValueError):
    """The value does not fit its annotation. The message names the field."""


@dataclasses.dataclass(frozen=True)
class WithClassesOf:
    """In `Annotated`: classes of this annotation may be built too, though nothing is checked against it."""

    __value__: Any


def always_restore(cls: type[T]) -> type[T]:
    """Marks one of Waypost's own dataclasses as coming back as itself even with no annotation."""
    _always[cls.__name__] = cls
    return cls


def from_tree(tree: Any, annotation: Any = Any) -> Any:
    if annotation is Any:
        return _restore(tree, _always)
    if annotation is type(tree) and annotation in (str, int, bool):
        return tree
    return _fitted(_restore(tree, _cached(_reachable, annotation)), annotation)


def as_stored(tree: Any, annotation: Any) -> Any:
    """Like `from_tree`, for a value that is past its validators: they check it, and do not convert it again."""
    stored = _restore(tree, _cached(_reachable, annotation))
    return stored if annotation is Any else _kept(stored, _fitted(stored, annotation))


def _fitted(value: Any, annotation: Any) -> Any:
    if annotation is type(value) and annotation in EXACT_WITHOUT_VALIDATION:
        return value
    if annotation is Path and isinstance(value, str | Path):
        return Path(value)  # As pydantic would, which a command then need not import.
    return _validate(value, annotation)


def json_schema(annotation: Any) -> dict[str, Any]:
    """The JSON Schema of what `annotation` accepts, or one that accepts anything if it has none."""
    from pydantic import PydanticUserError

    try:
        schema = _cached(_adapter, annotation).json_schema(by_alias=False)
    except PydanticUserError:
        return {}
    return schema["prefixItems"][0] | ({"$defs": schema["$defs"]} if "$defs" in schema else {})


def makes_up_values(annotation: Any) -> bool:
    """Whether it reaches a class that fills in fields by running code."""
    return _cached(_makes_up_values, annotation)


@functools.lru_cache(maxsize=4096)
def _makes_up_values(annotation: Any) -> bool:
    for cls in set(_cached(_reachable, annotation).values()) - set(_always.values()):
        fields = getattr(cls, "model_fields", None) or getattr(cls, "__dataclass_fields__", {})
        factories = [field.default_factory for field in fields.values()]
        if hasattr(cls, "__post_init__") or any(callable(one) and one not in CONTAINERS for one in factories):
            return True
    return False


def _datetime(text: str, zone: str | None, fold: int) -> datetime:
    moment = datetime.fromisoformat(text).replace(fold=fold)
    return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment


LEAVES: dict[str, Callable[[Any], Any]] = {
    "$int": lambda text: int(text, 16),
    "$float": float,
    "$decimal": Decimal,
    "$datetime": lambda parts: _datetime(*parts),
    "$date": date.fromisoformat,
    "$time": time.fromisoformat,
    "$timedelta": lambda parts: timedelta(*parts),
    "$uuid": UUID,
    "$bytes": base64.b64decode,
    "$path": Path,
}
COLLECTIONS: dict[str, Callable[[Any], Any]] = {"$tuple": tuple, "$set": set, "$frozenset": frozenset, "$dict": dict}


def tag_of(tree: Any) -> str:
    if isinstance(tree, dict) and len(tree) == 1 and (key := next(iter(tree))).startswith("$"):
        return key
    return ""


def _restore(tree: Any, classes: Classes) -> Any:
    if isinstance(tree, list):
        return [_restore(item, classes) for item in tree]
    if not isinstance(tree, dict):
        return tree
    tag = tag_of(tree)
    if not tag:
        return {key: _restore(item, classes) for key, item in tree.items()}
    body = tree[tag]
    if tag in LEAVES:
        return LEAVES[tag](body)
    if tag in COLLECTIONS:
        try:
            return COLLECTIONS[tag](_restore(body, classes))
        except TypeError as error:
            raise Mismatch("a set or the keys of a dict hold objects whose class no annotation names") from error
    if tag == "$error":
        return RECORDABLE[body[0]](body[1], **_restore(body[2], classes))
    cls, content = classes.get(body[0]), _restore(body[1], classes)
    if cls is None:
        return content
    if cls is _always.get(body[0]):
        return _ours_or_plain(cls, content)
    return _validate(content, cls) if tag == "$enum" else _build(cls, content)


def _ours_or_plain(cls: type, content: Any) -> Any:
    """A class of the user's may have the same name as one of ours."""
    if isinstance(content, dict) and content.keys() <= vars(cls)["__dataclass_fields__"].keys():
        with suppress(Mismatch):
            return _build(cls, content)
    return content


def _build(cls: type, fields: dict[str, Any]) -> Any:
    built = _validate(fields["root"] if getattr(cls, "__pydantic_root_model__", False) else fields, cls)
    # A validator or __post_init__ that converts (euros to cents, say) has already run once on these values.
    return _kept(fields, built)


def _kept(stored: Any, built: Any) -> Any:
    try:
        return keeping.kept(stored, built)
    except ValueError as error:
        raise Mismatch(str(error)) from None


def _validate(value: Any, annotation: Any, adapter: Any = None) -> Any:
    from pydantic import ValidationError

    try:
        return _cached(adapter or _adapter, annotation).validate_python((value,), strict=False, by_name=True)[0]
    except ValidationError as error:
        # A Decimal that is NaN comes back as it went in, while the text "NaN" stays bad input.
        if not adapter and all(
            one["type"] == "finite_number" and type(one["input"]) is Decimal for one in error.errors()
        ):
            return _validate(value, annotation, _adapter_allowing_nan)
        problems = (
            f"{'.'.join(map(str, problem['loc'][1:]))}: {problem['msg']}".removeprefix(": ")
            for problem in error.errors()[:5]
        )
        raise Mismatch("; ".join(problems)) from error
    except Exception as error:
        raise Mismatch(describe(error)) from error


def _cached(function: Any, annotation: Any) -> Any:
    try:
        hash(annotation)
    except TypeError:
        return function.__wrapped__(annotation)
    return function(annotation)


@functools.lru_cache(maxsize=4096)
def _adapter(annotation: Any, **config: Any) -> Any:
    from pydantic import TypeAdapter

    # pydantic takes no config beside a model or dataclass itself, hence the tuple.
    return TypeAdapter(tuple[annotation], config={"arbitrary_types_allowed": True, **config})  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _adapter_allowing_nan(annotation: Any) -> Any:
    return _adapter(annotation, allow_inf_nan=True)


@functools.lru_cache(maxsize=4096)
def _reachable(annotation: Any) -> Classes:
    found: dict[str, list[type]] = {}
    seen: dict[int, Any] = {}
    pending = [annotation]
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        pending += [*typing.get_args(item), typing.get_origin(item), getattr(item, "__value__", None)]
        if not isinstance(item, type):
            continue
        if issubclass(item, Enum) or dataclasses.is_dataclass(item) or hasattr(item, "model_fields"):
            found.setdefault(item.__name__, []).append(item)
            pending += item.__subclasses__()
        if hasattr(item, "model_fields"):
            pending += [field.annotation for field in item.model_fields.values()]
        elif not issubclass(item, Enum):
            with suppress(NameError, TypeError):
                pending += typing.get_type_hints(item).values()
    # Where two classes share a name, the annotation alone decides.
    return _always | {name: classes[0] for name, classes in found.items() if len(classes) == 1}
