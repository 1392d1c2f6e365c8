"""Lets a path stand for an Artifact in a command's input."""

import dataclasses
import os
import shutil
import types
import typing
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Annotated, Any, BinaryIO, Union, get_args, get_origin

from waypost.runs import codec
from waypost.runs.errors import Refused
from waypost.runs.state import streaming
from waypost.runs.values import Artifact, labelled, name_of


class Files:
    """Stores nothing until the run is made, so that a refused submission leaves nothing in the database."""

    def __init__(self) -> None:
        # By digest.
        self._paths: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._paths)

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
        name, source = name_of(path), os.path.expanduser(path)
        with readable(path, f"{place}: the file") as file:
            if file.seekable():
                digest, size = streaming.measure(file, name)
            else:  # A pipe can be read only once.
                source = os.path.join(self._spool.name, str(len(self._paths)))
                with open(source, "w+b") as copy:
                    shutil.copyfileobj(file, copy)
                    digest, size = streaming.measure(copy, name)
        self._paths.setdefault(digest, source)
        return Artifact(digest, size, name, labelled(name))

    @cached_property
    def _spool(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="waypost-")

    def fetch(self, artifacts: Iterable[Artifact]) -> None:
        """Takes along those that are stored, for another database."""
        for artifact in artifacts:
            if artifact.digest not in self._paths:
                path = os.path.join(self._spool.name, str(len(self._paths)))
                with suppress(streaming.BlobDamaged), artifact.open() as file, open(path, "wb") as copy:
                    shutil.copyfileobj(file, copy)
                    self._paths[artifact.digest] = path

    def store(self) -> None:
        for digest, path in self._paths.items():
            with readable(path, "The file") as file:
                if streaming.save(file, streaming.Keeper(name=path))[0] != digest:
                    raise Refused(f"The file {path} changed while it was read. Try again once it is complete.")


def readable(path: str, what: str) -> BinaryIO:
    try:
        streaming.require_bearable(os.stat(os.path.expanduser(path)).st_size, path)
        return open(os.path.expanduser(path), "rb")
    except Refused:
        raise
    except (OSError, ValueError) as error:
        raise Refused(f"{what} {path:.200} cannot be read: {getattr(error, 'strerror', error)}.") from None


def _field_hints(hint: Any) -> dict[str, Any]:
    if fields := getattr(hint, "__pydantic_fields__", None):
        return {key: field.annotation for name, field in fields.items() for key in (name, field.alias or name)}
    if dataclasses.is_dataclass(hint) or hasattr(hint, "__required_keys__"):  # Any kind of TypedDict.
        with suppress(NameError, TypeError):
            return typing.get_type_hints(hint)
    return {}
