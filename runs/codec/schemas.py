"""Checks plain JSON against a stored JSON Schema, for processes that have not loaded the code behind it."""

import re
from collections.abc import Iterator
from typing import Any

from waypost.runs.codec import nesting


def problem(schema: dict[str, Any], value: Any) -> str:
    """What is wrong with the value, naming the field; empty if nothing is."""
    if not schema:
        return ""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from jsonschema.validators import extend, validator_for
    from referencing import Registry

    checker = extend(validator_for(schema, default=Draft202012Validator), {"pattern": _check_pattern})
    stand_ins: dict[str, str] = {}
    names = {name for part in nesting.parts(value) if isinstance(part, dict) for name in part}
    prepared = _prepared(schema, names, stand_ins)
    # An empty registry, so that a `$ref` to an address is never fetched.
    error = best_match(checker(prepared, registry=Registry()).iter_errors(value))
    if error is None:
        return ""
    place, message = ".".join(map(str, error.absolute_path)), error.message
    for pattern, stand_in in stand_ins.items():
        message = message.replace(repr(stand_in), repr(pattern))
    return f"{place}: {message[:300]}" if place else message[:300]


def _matches(pattern: str, text: str) -> bool | None:
    r"""`re` refuses much that schemas use, such as \p{L}. None for a pattern that only the schema's owner can read."""
    import regex

    try:
        return regex.search(pattern, text) is not None
    except regex.error:
        return None


def _check_pattern(checker: Any, pattern: str, value: Any, schema: Any) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if isinstance(value, str) and _matches(pattern, value) is False:
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _prepared(part: Any, names: set[str], stand_ins: dict[str, str]) -> Any:
    """Several of jsonschema's keywords give `patternProperties` to `re`, so each becomes a list of what it matches."""
    if isinstance(part, list):
        return [_prepared(item, names, stand_ins) for item in part]
    if not isinstance(part, dict):
        return part
    prepared = {}
    for keyword, item in part.items():
        if keyword in ("properties", "$defs", "definitions", "dependentSchemas") and isinstance(item, dict):
            prepared[keyword] = {name: _prepared(inner, names, stand_ins) for name, inner in item.items()}
        elif keyword == "patternProperties" and isinstance(item, dict):
            prepared[keyword] = {}
            for pattern, inner in item.items():
                matched = [re.escape(name) for name in names if _matches(pattern, name) is not False]
                listed = stand_ins.setdefault(pattern, rf"(?#{len(stand_ins)})\A(?:{'|'.join(matched or ['(?!)'])})\Z")
                prepared[keyword][listed] = _matches(pattern, "") is None or _prepared(inner, names, stand_ins)
        # At `$schema`, jsonschema would go back to its own checker.
        elif keyword != "$schema":
            prepared[keyword] = item if keyword in ("const", "enum") else _prepared(item, names, stand_ins)
    return prepared
