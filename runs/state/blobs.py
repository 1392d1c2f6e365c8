"""Keeps large values out of the journal's rows: a column holds either the JSON itself or `@` and a blob's digest."""

import re
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID

from waypost.runs import codec
from waypost.runs.database import sql
from waypost.runs.models import Blob

INLINE_BYTES = 8 * 1024
POINTER = b"@"
ARTIFACT = re.compile(rb'"digest":"([0-9a-f]{64})"')

# The no-op update locks an existing blob, so that pruning cannot take it away in between.
SAVE = """
WITH blob AS (
    INSERT INTO waypost_blob (digest, data) VALUES (%(digest)s, %(data)s)
    ON CONFLICT (digest) DO UPDATE SET digest = excluded.digest RETURNING digest
)
INSERT INTO waypost_blobuse (run_id, blob_id, name, media_type, size)
SELECT %(run)s::uuid, digest, %(name)s, %(media_type)s, %(size)s FROM blob WHERE %(run)s::uuid IS NOT NULL
ON CONFLICT DO NOTHING
"""
KEEP = """
INSERT INTO waypost_blobuse (run_id, blob_id, name, media_type, size)
SELECT %s, digest, '', '', length(data) FROM waypost_blob WHERE digest = ANY(%s) FOR KEY SHARE ON CONFLICT DO NOTHING
"""


class BlobDamaged(LookupError):
    pass


def save(run_id: UUID | None, data: bytes, name: str = "", media_type: str = "") -> str:
    digest = codec.digest(data)
    values = {"digest": digest, "data": data, "run": run_id, "name": name, "media_type": media_type, "size": len(data)}
    sql.rows(SAVE, values)
    return digest


def read(digest: str) -> bytes:
    data = read_all([digest]).get(digest, b"")
    if not data and digest != codec.digest(b""):
        raise BlobDamaged(f"The stored bytes {digest[:12]} are missing or were changed.")
    return data


def read_all(digests: Iterable[str]) -> dict[str, bytes]:
    """Those of the blobs that exist and are whole."""
    rows = Blob.objects.filter(digest__in=list(digests)).values_list("digest", "data")
    return {digest: bytes(data) for digest, data in rows if codec.digest(bytes(data)) == digest}


def artifacts_in(data: bytes) -> list[str]:
    return [digest.decode() for digest in ARTIFACT.findall(data)]


def keep_artifacts(run_id: UUID | None, data: bytes) -> None:
    """They must outlive the run that made them. With no run, as for a `once` result, they are kept for good."""
    if not (digests := artifacts_in(data)):
        return
    if run_id:
        sql.rows(KEEP, [run_id, digests])
    else:
        Blob.objects.filter(digest__in=digests).update(pinned=True)


def needs_packing(data: bytes) -> bool:
    return len(data) > INLINE_BYTES or ARTIFACT.search(data) is not None


def pack(run_id: UUID | None, data: bytes) -> bytes:
    """Every value that is stored for a run comes through here, whichever way it came in."""
    keep_artifacts(run_id, data)
    return data if len(data) <= INLINE_BYTES or run_id is None else POINTER + save(run_id, data).encode()


def pointee(stored: bytes) -> str:
    return stored[1:].decode("ascii", "replace") if stored[:1] == POINTER else ""


def unpack(stored: bytes | memoryview) -> bytes:
    stored = bytes(stored)
    return read(digest) if (digest := pointee(stored)) else stored


def readable(stored: bytes | memoryview | None) -> Any:
    """A stored column as plain JSON. Damage is shown, not raised: an operator is looking because of it."""
    try:
        return None if stored is None else codec.readable(unpack(stored))
    except (LookupError, TypeError, ValueError):
        return "(damaged: this value cannot be read)"


def readable_all(values: Sequence[bytes | memoryview]) -> list[Any]:
    """In at most one query."""
    digests = [pointee(bytes(value)) for value in values]
    large = read_all(filter(None, digests))
    return [readable(large.get(digest, value)) for value, digest in zip(values, digests, strict=True)]
