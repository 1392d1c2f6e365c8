"""Puts values side by side: an edit against what it replaces, and one group of evidence against another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from waypost.runs.control.artifacts import is_file

MOST_COLUMNS = 3


@dataclass(frozen=True)
class Change:
    place: str
    # Each holds the value, or nothing if there is none on that side.
    before: list[Any]
    after: list[Any]


def changes(before: Any, after: Any, place: str = "") -> Iterator[Change]:
    """Whole values, never shortened."""
    if isinstance(before, dict) and isinstance(after, dict) and not (is_file(before) or is_file(after)):
        for name in before | after:
            inner = f"{place}.{name}" if place else name
            if name in before and name in after:
                yield from changes(before[name], after[name], inner)
            else:
                yield Change(inner, _held(before, name), _held(after, name))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for number, pair in enumerate(zip(before, after, strict=True)):
            yield from changes(pair[0], pair[1], f"{place}[{number}]")
    elif before != after or type(before) is not type(after):
        yield Change(place, [before], [after])


def comparison(evidence: list[Any]) -> dict[str, Any] | None:
    """One table with a column for each group, if the groups have a label in common."""
    groups = [dict(facts) for _, facts in evidence]
    labels = dict.fromkeys(label for group in groups for label in group)
    if len(groups) > MOST_COLUMNS or len(labels) == sum(map(len, groups)):
        return None
    lines = []
    for label in labels:
        given = [group[label] for group in groups if label in group]
        differs = any(value != given[0] for value in given)
        lines.append({"label": label, "cells": [_held(group, label) for group in groups], "differs": differs})
    return {"titles": [title for title, _ in evidence], "lines": lines}


def _held(values: dict[str, Any], name: str) -> list[Any]:
    return [values[name]] if name in values else []
