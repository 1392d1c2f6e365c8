"""Masks all that a page is given. A row is masked by its run's secrets, and so is whatever stands beside it."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from django.core.paginator import Page
from django.db import models

from waypost.runs.masking import Mask
from waypost.runs.state import secrets

# Names that the code declares, by which pages look things up.
DECLARED = {"agent", "tool", "kind", "via", "schema", "secret"}


def masked(context: dict[str, Any]) -> dict[str, Any]:
    """In one query. Rows are changed in place, so they must not be saved afterwards."""
    masks = secrets.masks(secrets.run_of(row) for row in _rows(context, set()))
    if not any(masks.values()):
        return context
    seen: set[int] = set()

    def walk(value: Any, mask: Mask) -> Any:
        if isinstance(value, str | int | float):
            return mask.data(value)
        parts = _parts(value)
        if isinstance(value, models.Model):
            if id(value) in seen:
                return value
            seen.add(id(value))
            mask = masks[run] if (run := secrets.run_of(value)) else mask
            _mask_fields(value, mask)
        elif not isinstance(value, list):
            owners = (secrets.run_of(part) for part in parts if isinstance(part, models.Model))
            mask = masks[run] if (run := next(filter(None, owners), None)) else mask
        shown = [walk(part, mask) for part in parts]
        if isinstance(value, dict) and value is not context:
            return dict(zip(mask.data(dict.fromkeys(value)), shown, strict=True))
        return value if all(new is old for new, old in zip(shown, parts, strict=True)) else _with_parts(value, shown)

    return walk(context, Mask())


def _rows(value: Any, seen: set[int]) -> Iterator[models.Model]:
    if isinstance(value, models.Model):
        if id(value) in seen:
            return
        seen.add(id(value))
        yield value
    for part in _parts(value):
        yield from _rows(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple | Page):
        return list(value)
    if isinstance(value, models.QuerySet):
        return list(value) if hasattr(value.model, "run_id") or hasattr(value.model, "root_id") else []
    if isinstance(value, models.Model):
        return list(_related(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return []


def _related(row: models.Model) -> Iterable[Any]:
    """The rows that were selected or prefetched with it."""
    for field in row._meta.get_fields():
        relation: Any = field
        if (field.many_to_one or field.one_to_one) and _is_ours(field) and relation.is_cached(row):
            yield relation.get_cached_value(row)
    for value in vars(row).values():
        if isinstance(value, dict):
            yield from (list(rows) for rows in value.values() if isinstance(rows, models.QuerySet))


def _is_ours(field: Any) -> bool:
    return field.related_model is not None and field.related_model._meta.app_label == "waypost"


def _with_parts(value: Any, parts: list[Any]) -> Any:
    if isinstance(value, dict):
        return dict(zip(value, parts, strict=True))
    if isinstance(value, models.Model | Page):
        return value
    if dataclasses.is_dataclass(value):
        changed = copy.copy(value)
        for field, part in zip(dataclasses.fields(value), parts, strict=True):
            object.__setattr__(changed, field.name, part)  # It may be frozen.
        return changed
    return type(value)(*parts) if hasattr(value, "_fields") else parts


def _mask_fields(row: models.Model, mask: Mask) -> None:
    loaded = vars(row)
    for field in row._meta.concrete_fields:
        is_free = isinstance(field, models.TextField | models.JSONField) and not field.choices
        if is_free and field.attname in loaded and field.name not in DECLARED:
            value = loaded[field.attname]
            is_record = isinstance(value, dict)
            loaded[field.attname] = (
                {name: mask.data(one) for name, one in value.items()} if is_record else mask.data(value)
            )
