"""A tool's validated arguments as the ledger and reviewers see them, and the way back from what they approved."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from waypost.runs import codec
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.errors import UsageError

MASK = "**********"


class Unfaithful(ValueError):
    """The tool would get something other than what was approved."""


def shown(value: Any, *, reveal: bool = False) -> Any:
    """Plain JSON of what the tool gets. A model's own dump may leave fields out, or convert them."""
    if hasattr(value, "get_secret_value"):
        return shown(value.get_secret_value()) if reveal else MASK
    if isinstance(value, Iterator):
        raise UsageError("A tool's argument is an iterator, which recording it would use up. Annotate it as a list.")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    match parts := _parts(value):
        case dict():
            try:
                return {name: shown(part, reveal=reveal) for name, part in parts.items()}
            except PydanticSerializationError:
                # Only its model knows how to write a field of a custom class.
                return to_jsonable_python(value)
        case list():
            return [shown(part, reveal=reveal) for part in parts]
    return to_jsonable_python(parts)


def flattened(arguments: Arguments, schema: Mapping[str, Any]) -> Any:
    """A function whose one parameter is a model shows that model's fields as its own."""
    if len(arguments) == 1 and arguments.keys().isdisjoint(schema.get("properties", arguments)):
        (only,) = arguments.values()
        return only if isinstance(_parts(only), dict) else arguments
    return arguments


def rebuilt(
    original: Arguments,
    written: Any,
    approved: Arguments,
    schema: Mapping[str, Any],
    validate: Callable[[Any], Arguments],
) -> Arguments:
    """Objects that hold the approved values. `original` is what validation made of the model's `written` ones.

    A validator may convert, so the changes are put into what the model wrote, and that is validated once.
    """
    whole = flattened(original, schema)
    before = shown(whole)
    wanted = _carried(shown(whole, reveal=True), before, approved)
    kept = {name: value for name, value in original.items() if whole is original and _same(before, approved, name)}
    problem = ""
    for source in (_carried(written, before, approved), wanted):
        try:
            arguments = validate(source) | kept
        except (ValidationError, Unfaithful) as error:
            problem = problem or str(error)
            continue
        if _holds(result := flattened(arguments, schema), wanted):
            return arguments
        changes = "; ".join(codec.differences(approved, shown(result))) or "a secret would be lost"
        problem = problem or f"Its validation does not keep the approved values: {changes}"
    raise Unfaithful(problem)


def _parts(value: Any) -> Any:
    """A dict or a list, if the value has parts. Fields go by the names under which they are read."""
    if isinstance(value, RootModel):
        return _parts(value.root)
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        plain = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        fields = getattr(type(value), "__pydantic_fields__", {field.name: field for field in plain})
        named = {_alias(field) or name: getattr(value, name) for name, field in fields.items() if hasattr(value, name)}
        return named | (getattr(value, "model_extra", None) or {})
    if isinstance(value, Mapping):
        return dict(zip(to_jsonable_python(dict.fromkeys(value)), value.values(), strict=True))
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return list(value) if isinstance(value, list | tuple) else value


def _alias(field: Any) -> str:
    alias = getattr(field, "validation_alias", None)
    return alias if isinstance(alias, str) else ""


def _equal(one: Any, other: Any) -> bool:
    return codec.fingerprint(one) == codec.fingerprint(other)


def _same(old: dict[str, Any], new: dict[str, Any], name: str) -> bool:
    return name in old and name in new and _equal(old[name], new[name])


def _carried(base: Any, old: Any, new: Any) -> Any:
    """`base` with the changes that turn `old` into `new`. It is another form of `old`."""
    if _equal(old, new):
        return base
    if isinstance(base, dict) and isinstance(old, dict) and isinstance(new, dict):
        left = {name: part for name, part in base.items() if name in new or name not in old}
        return left | {
            name: _carried(base[name], old[name], part) if name in base and name in old else part
            for name, part in new.items()
            if not _same(old, new, name)
        }
    if isinstance(base, list) and isinstance(old, list) and isinstance(new, list) and len(base) == len(old):
        if len(old) == len(new) and all(was == item or item not in old for was, item in zip(old, new, strict=True)):
            return [_carried(*parts) for parts in zip(base, old, new, strict=True)]
        # Items have moved, so each is known by its content alone.
        return [base[old.index(item)] if old.count(item) == 1 else item for item in new]
    return new


def _holds(value: Any, wanted: Any) -> bool:
    """Whether the value is what that JSON says. A reviewer may write a Decimal as 40, or leave a default out."""
    if hasattr(value, "get_secret_value"):
        return wanted != MASK and _holds(value.get_secret_value(), wanted)
    with suppress(PydanticSerializationError):
        if _equal(shown(value, reveal=True), wanted) and MASK not in repr(wanted):
            return True
    parts = _parts(value)
    if isinstance(parts, dict) and isinstance(wanted, dict):
        left_out = parts.keys() - wanted.keys()
        if isinstance(value, BaseModel):
            fields = type(value).model_fields
            left_out &= {_alias(fields.get(name)) or name for name in value.model_fields_set}
        return not left_out and all(name in parts and _holds(parts[name], part) for name, part in wanted.items())
    if isinstance(parts, list) and isinstance(wanted, list):
        if isinstance(value, set | frozenset):
            wanted = sorted(wanted, key=repr)
        return len(parts) == len(wanted) and all(map(_holds, parts, wanted))
    with suppress(ValidationError, PydanticUserError):
        return bool(TypeAdapter(type(parts)).validate_python(wanted) == parts)
    return False
