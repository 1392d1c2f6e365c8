"""Masks all that a page is given. A row is masked by its run's secrets, and so is whatever stands beside it."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from django.core.paginator import Page
from django.db import models

from waypost.runs.masking import Mask
from waypost.runs.state import secrets

# Names that the code declares, by which pages look things up.
DECLARED = {"agent", "tool", "kind", "via", "schema", "secret", "tenant", "once_tenant"}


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
    yield from (one.get_cached_value(row) for one in _relations(row._meta.model) if one.is_cached(row))
    for value in vars(row).values():
        if isinstance(value, dict):
            yield from (list(rows) for rows in value.values() if isinstance(rows, models.QuerySet))


@cache
def _relations(model: Any) -> list[Any]:
    """Those that lead to one row of ours."""
    to_one = [field for field in model._meta.get_fields() if field.many_to_one or field.one_to_one]
    return [field for field in to_one if field.related_model and field.related_model._meta.app_label == "waypost"]


@cache
def _free_fields(model: Any) -> list[str]:
    texts = [field for field in model._meta.concrete_fields if isinstance(field, models.TextField | models.JSONField)]
    return [field.attname for field in texts if not field.choices and field.name not in DECLARED]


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
    for field in _free_fields(row._meta.model):
        if value := loaded.get(field):
            is_record = isinstance(value, dict)
            loaded[field] = {name: mask.data(one) for name, one in value.items()} if is_record else mask.data(value)
