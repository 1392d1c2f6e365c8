"""What annotations say: whether a value fits one, which classes it names, and its JSON Schema."""

import dataclasses
import functools
import typing
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

from waypost.runs.codec.classes import FILLED, OURS
from waypost.runs.errors import describe

T = TypeVar("T")
Classes = dict[str, type]

CONTAINERS = (list, tuple, set, frozenset, dict)
EXACT_WITHOUT_VALIDATION = (str, int, bool, float, bytes, *FILLED, type(None))


class Mismatch(ValueError):
    """The value does not fit its annotation. The message names the field."""

    def __init__(self, message: str, inputs: Sequence[Any] = ()) -> None:
        super().__init__(message)
        # The parts of the value that were turned down.
        self.inputs = inputs


@dataclasses.dataclass(frozen=True)
class WithClassesOf:
    """In `Annotated`: classes of this annotation may be built too, though nothing is checked against it."""

    __value__: Any


def always_restore(cls: type[T]) -> type[T]:
    """Marks one of Waypost's own dataclasses as known by its name alone, wherever it moves."""
    OURS[cls.__name__] = cls
    return cls


def reachable(annotation: Any) -> Classes:
    return _cached(_reachable, annotation)


def fitted(value: Any, annotation: Any) -> Any:
    if annotation is Any or (annotation is type(value) and annotation in EXACT_WITHOUT_VALIDATION):
        return value
    if annotation is Path and isinstance(value, str | Path):
        return Path(value)  # As pydantic would, which a command then need not import.
    return validate(value, annotation)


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
    for cls in set(reachable(annotation).values()) - set(OURS.values()):
        fields = getattr(cls, "model_fields", None) or getattr(cls, "__dataclass_fields__", {})
        factories = [field.default_factory for field in fields.values()]
        if hasattr(cls, "__post_init__") or any(callable(one) and one not in CONTAINERS for one in factories):
            return True
    return False


def validate(value: Any, annotation: Any, adapter: Any = None) -> Any:
    from pydantic import ValidationError

    try:
        return _cached(adapter or _adapter, annotation).validate_python((value,), strict=False, by_name=True)[0]
    except ValidationError as error:
        # A Decimal that is NaN comes back as it went in, while the text "NaN" stays bad input.
        if not adapter and all(
            one["type"] == "finite_number" and type(one["input"]) is Decimal for one in error.errors()
        ):
            return validate(value, annotation, _adapter_allowing_nan)
        problems = (
            f"{'.'.join(map(str, problem['loc'][1:]))}: {problem['msg']}".removeprefix(": ")
            for problem in error.errors()[:5]
        )
        raise Mismatch("; ".join(problems), [problem["input"] for problem in error.errors()]) from error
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
    return OURS | {name: classes[0] for name, classes in found.items() if len(classes) == 1}
