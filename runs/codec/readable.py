"""Stored trees as people read, compare and edit them."""

import json
from collections.abc import Callable, Iterator
from datetime import timedelta
from decimal import Decimal
from typing import Any

from waypost.runs.codec.restoring import LEAVES
from waypost.runs.codec.tree import tag_of, to_tree
from waypost.runs.codec.typed import Mismatch
from waypost.runs.text import shortened

MISSING = object()

# The keys and indexes that lead to a part of a value.
Place = tuple[str | int, ...]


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
        case "$as":
            return plain(body[0])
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
    if _text(plain(tree)) == _text(edited):
        return tree
    tag = tag_of(tree)
    if tag == "$as":
        return _overlay_detailed(tree[tag][0], tree[tag][1], edited, path)
    if tag == "$dict" and isinstance(edited, dict):
        pairs = {_key(plain(key)): (key, item) for key, item in tree[tag]}
        return {
            tag: [
                [pairs[key][0], overlay(pairs[key][1], item, f"{path}.{key}")] if key in pairs else [key, to_tree(item)]
                for key, item in edited.items()
            ]
        }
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
        originals = zip(_originals(tree, edited), edited, strict=True)
        return [overlay(old, item, f"{path}[{place}]") for place, (old, item) in enumerate(originals)]
    return to_tree(edited)


def with_fields_set(tree: Any, edit: Any) -> Any:
    """An edit that picks out some of a model's fields sets them, even to the default that they showed."""
    if not isinstance(tree, dict) or not isinstance(edit, dict):
        return tree
    match tag := tag_of(tree):
        case "$as":
            content, details = tree[tag]
            if "unset" in details and edit.keys() < plain(content).keys():
                details = details | {"unset": [name for name in details["unset"] if name not in edit]}
            return {tag: [with_fields_set(content, edit), details]}
        case "$object":
            return {tag: [tree[tag][0], with_fields_set(tree[tag][1], edit)]}
    return tree if tag else {name: with_fields_set(item, edit.get(name)) for name, item in tree.items()}


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=repr)


def _overlay_detailed(tree: Any, details: dict[str, Any], edited: Any, path: str) -> Any:
    if (tag := tag_of(tree)) == "$enum" and edited is not None:
        return {"$as": [{tag: [tree[tag][0], overlay(tree[tag][1], edited, path)]}, details]}
    new = overlay(tree, edited, path)
    if type(new) is not type(tree) or tag_of(new) != tag:
        return new
    if tag == "$object":
        before, after = tree[tag][1], new[tag][1]
        # A form sends back every field, so only one that was changed counts as set.
        unset = [name for name in details.get("unset", ()) if after.get(name) is before.get(name)]
        details = {"before": before} | details | {"unset": unset}
    return {"$as": [new, details]}


def _originals(trees: list[Any], edited: list[Any]) -> list[Any]:
    """The item that each came of. Objects are told by likeness, lest one that moves up take another's details."""
    by_place = [min(place, len(trees) - 1) for place in range(len(edited))]
    if not all(tag_of(tree) == "$as" for tree in trees):
        return [trees[place] for place in by_place]
    plains = [plain(tree) for tree in trees]
    unchanged: dict[str, list[int]] = {}
    for place, one in enumerate(plains):
        unchanged.setdefault(_text(one), []).append(place)
    found = [places.pop(0) if (places := unchanged.get(_text(item))) else None for item in edited]
    free = set(range(len(trees))).difference(found)
    originals = []
    for place, item, same in zip(by_place, edited, found, strict=True):
        if same is None and free:
            # Comparing each with all takes too long for a long list that is changed throughout.
            near = [place] if place in free and len(free) > 100 else free
            same = min((sum(1 for _ in differences(plains[one], item)), one != place, one) for one in near)[2]
            free.remove(same)
        originals.append(_as_template(trees[place]) if same is None else trees[same])
    return originals


def _as_template(tree: Any) -> Any:
    """For a new item, which has the class of its neighbour and none of its attributes."""
    content, details = tree["$as"]
    return {"$as": [content, {name: one for name, one in details.items() if name not in ("attributes", "remade")}]}


def _leaf(tag: str, edited: Any, path: str) -> Any:
    body = {"$datetime": [edited, None, 0], "$timedelta": [0, edited]}.get(tag, str(edited))
    try:
        value = LEAVES[tag](body)
    except (ArithmeticError, TypeError, ValueError):
        value = None
    if value is None or (isinstance(value, Decimal) and not value.is_finite()):
        raise Mismatch(f"{path}: {_short(plain(to_tree(edited)))} is not a valid {tag[1:]}")
    return to_tree(value)


def mismatches(
    before: Any, after: Any, place: Place = (), is_whole: Callable[[Any], bool] = lambda value: False
) -> Iterator[tuple[Place, Any, Any]]:
    """The smallest parts in which two plain values differ. A field that one side lacks is MISSING there."""
    if isinstance(before, dict) and isinstance(after, dict) and not (is_whole(before) or is_whole(after)):
        for key in before | after:
            yield from mismatches(before.get(key, MISSING), after.get(key, MISSING), (*place, key), is_whole)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from mismatches(old, new, (*place, index), is_whole)
    elif before != after or type(before) is not type(after):
        yield place, before, after


def dotted(place: Place, start: str = "") -> str:
    return (start + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)).removeprefix(".")


def differences(before: Any, after: Any, path: str = "") -> Iterator[str]:
    """Says where two plain values differ, as in `orders[2].amount: "10.00" became "12.00"`."""
    for place, old, new in mismatches(before, after):
        where = dotted(place, path)
        at = f"{where}: " if where else ""
        if isinstance(old, list) and isinstance(new, list):
            yield from _list_differences(old, new, where)
        elif old is MISSING:
            yield f"{at}{_short(new)} was added"
        elif new is MISSING:
            yield f"{at}{_short(old)} was removed"
        else:
            yield f"{at}{_short(old)} became {_short(new)}"


def _list_differences(before: list[Any], after: list[Any], path: str) -> Iterator[str]:
    old, new = ({json.dumps(item): item for item in items} for items in (before, after))
    if old.keys() == new.keys():
        yield from differences(len(before), len(after), f"{path} (length)".lstrip())
    for text, item in (old | new).items():
        if (text in old) != (text in new):
            yield from differences(item if text in old else MISSING, item if text in new else MISSING, path)


def _short(value: Any) -> str:
    return shortened(json.dumps(value, ensure_ascii=False), 80)
