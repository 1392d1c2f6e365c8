"""Turns values into JSON bytes and back. Never pickle: stored bytes cannot run code."""

import hashlib
import json
from contextlib import suppress
from typing import Any

from waypost.runs import limits
from waypost.runs.codec.dropped import dropped_fields
from waypost.runs.codec.readable import differences, overlay, plain, with_fields_set
from waypost.runs.codec.restoring import Unrestorable, as_stored, from_tree
from waypost.runs.codec.tree import Unstorable, bare, is_flat, to_tree
from waypost.runs.codec.typed import Mismatch, WithClassesOf, always_restore, json_schema, makes_up_values

FINGERPRINT_FORMAT = "1"
OBJECT = b'{"$object":'
DETAILS = b'{"$as":'

_write, _write_sorted = (
    json.JSONEncoder(
        ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False, sort_keys=sort_keys
    ).encode
    for sort_keys in (False, True)
)
_read = json.JSONDecoder().raw_decode


def dump(tree: Any) -> bytes:
    # Escaping would fuse two neighbouring lone surrogates into one character on the way back.
    return _write(tree).encode("utf-8", "surrogatepass")


def load(data: bytes) -> Any:
    text = data.decode("utf-8", "surrogatepass")
    tree, end = _read(text)
    return tree if end == len(text) else json.loads(text)


def encode(value: Any, limit: int | None = None) -> bytes:
    data = dump(to_tree(value, detailed=True))
    limit = limit or limits.VALUE_BYTES
    if len(data) > limit:
        raise Unstorable(f"it takes {len(data):,} bytes, and the limit is {limit:,}")
    return data


def decode(data: bytes, annotation: Any = Any) -> Any:
    return from_tree(load(data), annotation)


def decode_loosely(data: bytes, annotation: Any = Any) -> Any:
    """As typed as the code at hand can make it, for a reader that cannot stop the run."""
    for attempt in (annotation, Any):
        with suppress(Mismatch):
            return decode(data, attempt)
    return decode(without_details(data))


def fits(tree: Any, annotation: Any) -> bool:
    try:
        from_tree(tree, annotation)
    except Mismatch:
        return False
    return True


def without_details(data: bytes) -> bytes:
    return dump(bare(load(data))) if DETAILS in data else data


def is_same(stored: bytes, encoded: bytes) -> bool:
    """What was stored with no details says nothing about them."""
    return stored == encoded or stored == without_details(encoded)


def pinned(data: bytes, annotation: Any) -> bytes:
    """Where decoding builds objects out of plain data and may draw an id or a time for them: those very objects."""
    if annotation is not Any and makes_up_values(annotation):
        with suppress(Mismatch, Unstorable):
            built = encode(decode(data, annotation))
            if built.count(OBJECT) > data.count(OBJECT) and encode(decode(built, annotation)) == built:
                return built
    return data


def readable(data: bytes) -> Any:
    """The value as ordinary JSON, for people and for other programs."""
    return plain(load(data))


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def fingerprint(value: Any) -> str:
    """The same for equal values, whatever their order of keys or their fields left at a default."""
    text = _write_sorted(value) if is_flat(value) else _write(to_tree(value, canonical=True))
    return f"{FINGERPRINT_FORMAT}:{hashlib.sha256(text.encode('utf-8', 'surrogatepass')).hexdigest()[:32]}"
