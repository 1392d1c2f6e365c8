"""Stored trees as people read, compare and edit them."""

import json
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from typing import Any

from waypost.runs.codec.tree import to_tree
from waypost.runs.codec.typed import LEAVES, Mismatch, tag_of

MISSING = object()


def plain(tree: Any) -> Any:
    if isinstance(tree, list):
        return [plain(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    tag = tag_of(tree)
    if not tag:
        return {key: plain(item) for key, item in tree.items()}
    body = tree[tag]
    match tag:
        case "$datetime":
            return body[0]
        case "$timedelta":
            return timedelta(*body).total_seconds()
        case "$object" | "$enum":
            return plain(body[1])
        case "$error":
            return {"error": body[0], "message": body[1]}
        case "$dict":
            return {_key(plain(key)): plain(item) for key, item in body}
    return plain(body)


def _key(key: Any) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def overlay(tree: Any, edited: Any, path: str = "") -> Any:
    """`edited`, given as plain JSON, in the types of `tree`: 40 in the place of a Decimal stays a Decimal."""
    if json.dumps(plain(tree), sort_keys=True) == json.dumps(edited, sort_keys=True, default=repr):
        return tree
    tag = tag_of(tree)
    if tag == "$object" and isinstance(edited, dict):
        return {tag: [tree[tag][0], overlay(tree[tag][1], edited, path)]}
    if tag in ("$tuple", "$set", "$frozenset") and isinstance(edited, list):
        return {tag: overlay(tree[tag], edited, path)}
    if tag in LEAVES and tag != "$int" and edited is not None:
        return _leaf(tag, edited, path)
    if not tag and isinstance(tree, dict) and isinstance(edited, dict) and not any(k.startswith("$") for k in edited):
        return {
            key: overlay(tree[key], item, f"{path}.{key}".lstrip(".")) if key in tree else to_tree(item)
            for key, item in edited.items()
        }
    if isinstance(tree, list) and tree and isinstance(edited, list):
        return [overlay(tree[min(place, len(tree) - 1)], item, f"{path}[{place}]") for place, item in enumerate(edited)]
    return to_tree(edited)


def _leaf(tag: str, edited: Any, path: str) -> Any:
    body = {"$datetime": [edited, None, 0], "$timedelta": [0, edited]}.get(tag, str(edited))
    try:
        value = LEAVES[tag](body)
    except (ArithmeticError, TypeError, ValueError):
        value = None
    if value is None or (isinstance(value, Decimal) and not value.is_finite()):
        raise Mismatch(f"{path}: {_short(plain(to_tree(edited)))} is not a valid {tag[1:]}")
    return to_tree(value)


def differences(before: Any, after: Any, path: str = "") -> Iterator[str]:
    """Says where two plain values differ, as in `orders[2].amount: "10.00" became "12.00"`."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from differences(before.get(key, MISSING), after.get(key, MISSING), f"{path}.{key}".lstrip("."))
    elif isinstance(before, list) and isinstance(after, list):
        yield from _list_differences(before, after, path)
    elif before != after or type(before) is not type(after):
        place = f"{path}: " if path else ""
        if before is MISSING:
            yield f"{place}{_short(after)} was added"
        elif after is MISSING:
            yield f"{place}{_short(before)} was removed"
        else:
            yield f"{place}{_short(before)} became {_short(after)}"


def _list_differences(before: list[Any], after: list[Any], path: str) -> Iterator[str]:
    if len(before) == len(after):
        for place, pair in enumerate(zip(before, after, strict=True)):
            yield from differences(pair[0], pair[1], f"{path}[{place}]")
        return
    old, new = ({json.dumps(item): item for item in items} for items in (before, after))
    if old.keys() == new.keys():
        yield from differences(len(before), len(after), f"{path} (length)".lstrip())
    for text, item in (old | new).items():
        if (text in old) != (text in new):
            yield from differences(item if text in old else MISSING, item if text in new else MISSING, path)


def _short(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else text[:79] + "…"
