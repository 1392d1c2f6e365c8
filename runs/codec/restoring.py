"""From JSON trees back to values. A class is built only if an annotation names it, or it is a loaded value class."""

import base64
import dataclasses
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from waypost.runs.codec import classes, keeping, typed
from waypost.runs.codec.tree import tag_of
from waypost.runs.codec.typed import Mismatch
from waypost.runs.errors import RECORDABLE, describe

T = TypeVar("T")
Details = dict[str, Any]
MISSING = object()


class Unrestorable(Mismatch):
    """Not the annotation's fault: a part of the value cannot be made again in this process."""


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


def from_tree(tree: Any, annotation: Any = Any) -> Any:
    if not isinstance(tree, dict | list):
        return tree if annotation is Any else typed.fitted(tree, annotation)
    return _Restoring(tree, annotation).whole(lambda value: typed.fitted(value, annotation))


def as_stored(tree: Any, annotation: Any) -> Any:
    """Like `from_tree`, for a value that is past its validators: they check it, and do not convert it again."""
    return _Restoring(tree, annotation).whole(lambda value: keeping.kept(value, typed.fitted(value, annotation)))


class _Restoring:
    """One value. A part whose class the annotation does not name is tried as itself, and else as its plain content."""

    def __init__(self, tree: Any, annotation: Any) -> None:
        self.tree = tree
        self.named = classes.OURS if annotation is Any else typed.reachable(annotation)
        # By the id of a node: what was made of it unasked, why it cannot be made, and whether it is to stay plain.
        self.unasked: dict[int, Any] = {}
        self.lost: dict[int, str] = {}
        self.plain: set[int] = set()

    def whole(self, fit: Callable[[Any], Any]) -> Any:
        value = self.fitted(self.tree, fit)
        for node, why in self.lost.items():
            if node not in self.plain:
                raise Unrestorable(f"{next(_paths(self.tree, node), '').lstrip('.')}: {why}".removeprefix(": "))
        return value

    def fitted(self, tree: Any, fit: Callable[[Any], T]) -> T:
        while True:
            value = self.value(tree)
            try:
                return fit(value)
            except Mismatch as error:
                refused = set(map(id, error.inputs))
                if not (misfits := {node for node, made in self.unasked.items() if id(made) in refused} - self.plain):
                    raise
                self.plain |= misfits

    def value(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return [item if type(item) is str else self.value(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        tag = tag_of(tree)
        if not tag:
            return {key: item if type(item) is str else self.value(item) for key, item in tree.items()}
        body = tree[tag]
        if tag in LEAVES:
            return LEAVES[tag](body)
        if tag in COLLECTIONS:
            try:
                return COLLECTIONS[tag](self.value(body))
            except TypeError as error:
                raise Mismatch("a set or the keys of a dict hold objects whose class no annotation names") from error
        if tag == "$error":
            return RECORDABLE[body[0]](body[1], **self.value(body[2]))
        if tag == "$as":
            return self._detailed(tree, *body)
        return self._by_name(tag, *body)

    def _by_name(self, tag: str, name: str, content: Any) -> Any:
        if (cls := self.named.get(name)) is None:
            return self.value(content)
        if cls is classes.OURS.get(name):
            return _ours_or_plain(cls, self.value(content))
        return self.fitted(content, lambda value: typed.validate(value, cls) if tag == "$enum" else _build(cls, value))

    def _detailed(self, node: Any, tree: Any, details: Details) -> Any:
        tag, path = tag_of(tree), details.get("class", "")
        name, content = tree[tag] if tag in ("$enum", "$object") else ("", tree)
        if id(node) in self.plain:
            return self.value(content)
        if "zone" in details:
            return self.value(tree).replace(tzinfo=details["zone"] and ZoneInfo(details["zone"]), fold=details["fold"])
        found, named = classes.find(path), self.named.get(name)
        # By its name alone too, so that a class may move to another module under an open run.
        cls = found or (None if named is classes.OURS.get(name) else named)
        made = None if cls is None else self._made(cls, tag, content, details, node, is_named=cls is named)
        if made is None:
            self.lost[id(node)], made = details.get("lost") or classes.why_not_found(path), object()
        elif cls is named:
            return made
        self.unasked[id(node)] = made
        return made

    def _made(self, cls: type, tag: str, content: Any, details: Details, node: Any, *, is_named: bool) -> Any:
        try:
            if tag == "$enum":
                return cls(self.value(content)) if issubclass(cls, Enum) else None
            if tag != "$object":
                return classes.rebuilt(cls, self.value(content), details)
            return self._object(cls, content, details, node, is_named) if classes.has_fields(cls) else None
        except Mismatch:
            raise
        except Exception as error:
            raise Mismatch(describe(error)) from error

    def _object(self, cls: Any, content: Any, details: Details, node: Any, is_named: bool) -> Any:
        """Where nothing asks for a check and nothing has changed, none of the class's validators runs."""
        if is_named or details.keys() & {"before", "remade"} or list(content) != classes.field_names(cls):
            made = self.fitted(content, lambda fields: _build_exactly(cls, fields))
        else:
            made = _assemble(cls, self.value(content))
        if "unset" in details and classes.is_model(cls):
            made.model_fields_set.difference_update(details["unset"])
        if "attributes" in details:
            # What the class works out from its fields follows an edit of them.
            before = classes.attributes(_build(cls, self.value(details["before"]))) if "before" in details else {}
            for name, item in self.value(details["attributes"]).items():
                if before.get(name, MISSING) != item:
                    classes.assign(made, name, item)
        for name, kind in details.get("remade", {}).items():
            if type(classes.attributes(made).get(name)).__name__ != kind:
                self.lost[id(node)] = f"{name} holds a {kind}, which cannot be stored and {cls.__name__} does not make"
        return made


def _assemble(cls: Any, fields: dict[str, Any]) -> Any:
    made = cls.model_construct(**fields) if classes.is_model(cls) else cls.__new__(cls)
    for name, item in fields.items():
        classes.assign(made, name, item)
    return made


def _ours_or_plain(cls: type, content: Any) -> Any:
    """A class of the user's may have the same name as one of ours."""
    if isinstance(content, dict) and content.keys() <= vars(cls)["__dataclass_fields__"].keys():
        with suppress(Mismatch):
            return _build(cls, content)
    return content


def _build(cls: type, fields: dict[str, Any]) -> Any:
    built = typed.validate(fields["root"] if getattr(cls, "__pydantic_root_model__", False) else fields, cls)
    # A validator or __post_init__ that converts (euros to cents, say) has already run once on these values.
    return keeping.kept(fields, built)


def _build_exactly(cls: Any, fields: dict[str, Any]) -> Any:
    """With the fields that its constructor does not take, clears or fills in."""
    built = _build(cls, fields)
    not_taken = [one.name for one in dataclasses.fields(cls) if not one.init] if dataclasses.is_dataclass(cls) else []
    for name in fields.keys() & classes.field_names(cls):
        if name in not_taken or (fields[name] is None) != (getattr(built, name, None) is None):
            classes.assign(built, name, fields[name])
    return built


def _paths(tree: Any, node: int, path: str = "") -> Iterator[str]:
    if id(tree) == node:
        yield path
    elif isinstance(tree, list):
        for place, item in enumerate(tree):
            yield from _paths(item, node, f"{path}[{place}]")
    elif (tag := tag_of(tree)) == "$as":
        for part in (tree[tag][0], tree[tag][1].get("attributes")):
            yield from _paths(part, node, path)
    elif tag:
        yield from _paths(tree[tag][1] if tag in ("$object", "$enum") else tree[tag], node, path)
    elif isinstance(tree, dict):
        for key, item in tree.items():
            yield from _paths(item, node, f"{path}.{key}")
