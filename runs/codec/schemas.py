"""Checks plain JSON against a stored JSON Schema, for processes that have not loaded the code behind it."""

from typing import Any


def problem(schema: dict[str, Any], value: Any) -> str:
    """What is wrong with the value, naming the field; empty if nothing is."""
    if not schema:
        return ""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry

    # An empty registry, so that a `$ref` to an address is never fetched.
    checker = validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
    error = best_match(checker.iter_errors(value))
    if error is None:
        return ""
    place = ".".join(map(str, error.absolute_path))
    return f"{place}: {error.message[:300]}" if place else error.message[:300]
