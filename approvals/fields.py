"""What a request's schema says of each field that a reviewer sends: whether it exists, and whether it is fixed."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeAlias, TypeVar

T = TypeVar("T")
Place = tuple[str | int, ...]
Schema = dict[str, Any]

# A schema with none of these takes anything.
TYPED = {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}
ORDER = "propertyOrder"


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


def lacks(schema: Schema, path: str) -> str:
    """The start of a dotted path that no value of the schema has; empty if one may have all of it."""
    schemas, parts = [schema], path.split(".")
    for depth, part in enumerate(parts, 1):
        options, schemas = _alternatives(schemas, schema.get("$defs", {})), []
        for one in options:
            if not TYPED & set(one) or (one.get("type") == "object" and _is_open(one)):
                return ""
            if part in one.get("properties", {}):
                schemas.append(one["properties"][part])
            elif one.get("type") == "array" and part.isdecimal():
                schemas.append(next(iter(one.get("prefixItems", [])[int(part) :]), one.get("items", {})))
        if not schemas:
            return ".".join(parts[:depth])
    return ""


def with_order(schema: Any) -> Any:
    """Each object's fields are also listed as they were declared, because JSONB sorts keys by their length."""
    shared = {title: with_order(one) for title, one in schema.get("$defs", {}).items()}
    order = {ORDER: list(schema["properties"])} if "properties" in schema else {}
    return schema | order | ({"$defs": shared} if shared else {})


def in_order(schema: Schema) -> list[str]:
    properties = schema.get("properties", {})
    listed = schema.get(ORDER) or schema.get("required", [])
    return [one for one in dict.fromkeys([*listed, *properties]) if one in properties]


def name(place: Place) -> str:
    return ".".join(map(str, place))


def _is_closed(schema: Schema) -> bool:
    invites_others = schema.get("additionalProperties", False) is not False or "patternProperties" in schema
    return bool(schema.get("properties")) and not invites_others


def _is_open(schema: Schema) -> bool:
    return not _is_closed(schema) and schema.get("additionalProperties") is not False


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
