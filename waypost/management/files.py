"""Lets a path stand for an Artifact in a command's input."""

import dataclasses
import os
import types
import typing
from contextlib import suppress
from typing import Annotated, Any, Union, get_args, get_origin

from waypost.runs import codec, limits
from waypost.runs.errors import Refused
from waypost.runs.values import Artifact, artifact_of


class Files:
    """Holds the bytes until the run is made, so that a refused submission leaves nothing in the database."""

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}

    def read_in(self, value: Any, hint: Any, place: str) -> Any:
        """Plain JSON, with a file's artifact wherever the annotation wants one and finds text."""
        origin, parts = get_origin(hint), get_args(hint)
        if origin is Annotated:
            return self.read_in(value, parts[0], place)
        if hasattr(hint, "__value__"):  # A `type` statement.
            return self.read_in(value, hint.__value__, place)
        if origin in (Union, types.UnionType):
            options = [part for part in parts if part is not types.NoneType]
            if len(options) == 1:
                return self.read_in(value, options[0], place)
            wants_file = Artifact in options and isinstance(value, str) and not codec.fits(value, hint)
            return self._read(value, place) if wants_file else value
        if isinstance(value, str):
            return self._read(value, place) if hint is Artifact else value
        if isinstance(value, list) and parts:
            hints = (
                parts if origin is tuple and len(parts) == len(value) and ... not in parts else parts[:1] * len(value)
            )
            return [self.read_in(item, hints[index], f"{place}.{index}") for index, item in enumerate(value)]
        if isinstance(value, dict):
            fields, others = _field_hints(hint), parts[1] if len(parts) == 2 else Any
            return {key: self.read_in(item, fields.get(key, others), f"{place}.{key}") for key, item in value.items()}
        return value

    def _read(self, path: str, place: str) -> Artifact:
        if not path:
            raise Refused(f"{place} is empty, and needs the path of a file.")
        try:
            with open(os.path.expanduser(path), "rb") as file:
                content = file.read(limits.VALUE_BYTES + 1)
        except (OSError, ValueError) as error:
            raise Refused(
                f"{place}: the file {path:.200} cannot be read: {getattr(error, 'strerror', error)}."
            ) from None
        if len(content) > limits.VALUE_BYTES:
            raise Refused(f"{place}: the file {path} is over an artifact's limit of {limits.VALUE_BYTES:,} bytes.")
        artifact = artifact_of(content, os.path.basename(path))
        self.contents[artifact.digest] = content
        return artifact


def _field_hints(hint: Any) -> dict[str, Any]:
    if fields := getattr(hint, "__pydantic_fields__", None):
        return {key: field.annotation for name, field in fields.items() for key in (name, field.alias or name)}
    if dataclasses.is_dataclass(hint) or hasattr(hint, "__required_keys__"):  # Any kind of TypedDict.
        with suppress(NameError, TypeError):
            return typing.get_type_hints(hint)
    return {}
