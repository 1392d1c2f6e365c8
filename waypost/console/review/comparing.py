"""Puts values side by side: an edit against what it replaces, and one group of evidence against another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from waypost.runs.codec.readable import MISSING, dotted, mismatches
from waypost.runs.control.artifacts import is_file

MOST_COLUMNS = 3


@dataclass(frozen=True)
class Change:
    place: str
    # Each holds the value, or nothing if there is none on that side.
    before: list[Any]
    after: list[Any]


def changes(before: Any, after: Any) -> Iterator[Change]:
    """Whole values, never shortened."""
    for place, old, new in mismatches(before, after, is_whole=is_file):
        yield Change(dotted(place), [] if old is MISSING else [old], [] if new is MISSING else [new])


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
        cells = [[group[label]] if label in group else [] for group in groups]
        lines.append({"label": label, "cells": cells, "differs": differs})
    return {"titles": [title for title, _ in evidence], "lines": lines}
