"""What a request's schema says of each field that a reviewer sends: whether it exists, and whether it is fixed."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeAlias, TypeVar

T = TypeVar("T")
Place = tuple[str | int, ...]
Schema = dict[str, Any]

# A schema with none of these takes anything.
TYPED = {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}


class _ReadOnly:
    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Any:
        return handler(core) | {"readOnly": True}


# Marks what an edit cannot change. It is in the schema, so it holds where the tool's code is not loaded.
Fixed: TypeAlias = Annotated[T, _ReadOnly()]


def fixed(schema: Schema, value: Any) -> dict[Place, Any]:
    """What one member of a union fixes is fixed."""
    return {
        place: part for place, part, options in _parts(schema, value) if any(one.get("readOnly") for one in options)
    }


def fixed_changes(schema: Schema, old: Any, new: Any) -> list[str]:
    before, after = fixed(schema, old), fixed(schema, new)
    return [name(place) for place in before | after if before.get(place, ...) != after.get(place, ...)]


def unknown(schema: Schema, new: Any, old: Any = None) -> str:
    """Names a field that `new` adds and no class has. Decoding would drop it without a word."""
    given = {place: part for place, part, _ in _parts(schema, old) if isinstance(part, dict)}
    for place, part, options in _parts(schema, new):
        objects = [one for one in options if one.get("type") == "object" or not TYPED & set(one)]
        if isinstance(part, dict) and objects and all(map(_is_closed, objects)):
            known = dict.fromkeys(key for one in objects for key in one["properties"])
            for key in part:
                if key not in known and key not in given.get(place, ()):
                    return f"{name((*place, key))[:200]}: there is no such field (there is: {', '.join(known)})"
    return ""


def name(place: Place) -> str:
    return ".".join(map(str, place))


def _is_closed(schema: Schema) -> bool:
    invites_others = schema.get("additionalProperties", False) is not False or "patternProperties" in schema
    return bool(schema.get("properties")) and not invites_others


def _parts(root: Schema, whole: Any) -> Iterator[tuple[Place, Any, list[Schema]]]:
    """Each part of a plain value that the schema describes, with the schemas that it may have."""

    def walk(schemas: list[Any], value: Any, place: Place) -> Iterator[tuple[Place, Any, list[Schema]]]:
        if not (options := _alternatives(schemas, root.get("$defs", {}))):
            return
        yield place, value, options
        for key, item in value.items() if isinstance(value, dict) else ():
            inner = [one.get("properties", {}).get(key, one.get("additionalProperties")) for one in options]
            yield from walk(inner, item, (*place, key))
        for index, item in enumerate(value) if isinstance(value, list) else ():
            inner = [next(iter(one.get("prefixItems", [])[index:]), one.get("items")) for one in options]
            yield from walk(inner, item, (*place, index))

    return walk([root], whole, ())


def _alternatives(schemas: list[Any], shared: dict[str, Schema]) -> list[Schema]:
    """With references followed and unions opened."""
    found: dict[int, Schema] = {}
    pending = list(schemas)
    while pending:
        if isinstance(one := pending.pop(), dict) and id(one) not in found:
            found[id(one)] = one
            pending.append(shared.get(str(one.get("$ref")).removeprefix("#/$defs/")))
            pending += [*one.get("anyOf", ()), *one.get("oneOf", ()), *one.get("allOf", ())]
    return list(found.values())
