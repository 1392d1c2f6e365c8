"""Fields that plain data has and the objects built from it lack. Decoding passes over them without a word."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any


def dropped_fields(given: Any, built: Any, path: str = "") -> Iterator[str]:
    """Names each, as in `order.lines.0.amuont: there is no such field (there is: amount, text)`."""
    if getattr(built, "__pydantic_root_model__", False):
        built = built.root
    if isinstance(given, list | tuple) and isinstance(built, list | tuple | deque):
        for index, (old, new) in enumerate(zip(given, built, strict=False)):
            yield from dropped_fields(old, new, f"{path}.{index}")
    elif isinstance(given, dict) and (kept := by_given_key(given, built)) is not None:
        for key, value in given.items():
            place = f"{path}.{key}".removeprefix(".")
            if key in kept:
                yield from dropped_fields(value, kept[key], place)
            elif not _chooses_for_itself(type(built)):
                yield f"{place[:200]}: there is no such field (there is: {', '.join(map(str, kept)) or 'none'})"


def by_given_key(given: Mapping[Any, Any], built: Any) -> dict[Any, Any] | None:
    """What was built, by each key that could have given it. None if it has no fields."""
    cls: Any = type(built)
    if isinstance(built, dict):
        # A TypedDict drops keys. Any other mapping keeps them in order, but may convert them.
        if built.keys() <= given.keys():
            return built
        return dict(zip(given, built.values(), strict=True)) if len(built) == len(given) else None
    fields = getattr(cls, "__pydantic_fields__", None)
    if fields is None and not dataclasses.is_dataclass(cls):
        return None
    names = dict.fromkeys(getattr(cls, "__dataclass_fields__", ())) | (fields or {})
    kept = {key: getattr(built, name, None) for name, field in names.items() for key in (name, *_aliases(field))}
    # A model's own dump has these, and they are computed again.
    kept |= dict.fromkeys(getattr(cls, "__pydantic_computed_fields__", ()))
    return kept | (getattr(built, "__pydantic_extra__", None) or {})


def _aliases(field: Any) -> list[str]:
    alias = getattr(field, "validation_alias", None)
    return [getattr(one, "path", [one])[0] for one in getattr(alias, "choices", [alias]) if one]


def _chooses_for_itself(cls: type) -> bool:
    """It says what to do with other fields, or has a validator that sees them first."""
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
    validators = getattr(getattr(cls, "__pydantic_decorators__", None), "model_validators", {})
    return bool(config.get("extra")) or any(one.info.mode != "after" for one in validators.values())
