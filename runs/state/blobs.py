"""Keeps large values out of the journal's rows: a column holds either the JSON itself or `@` and a blob's digest."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from waypost.runs import codec
from waypost.runs.database import sql
from waypost.runs.models import Blob
from waypost.runs.state import streaming
from waypost.runs.state.streaming import BlobDamaged

INLINE_BYTES = 8 * 1024
POINTER = b"@"
ARTIFACT = re.compile(rb'"digest":"([0-9a-f]{64})"')

# To mention a digest is no claim to another tenant's bytes. The lock keeps pruning away.
OWNER = "coalesce(%(owner)s::text[], (SELECT ARRAY[tenant] FROM waypost_run WHERE id = %(run)s))"
KEEP = f"""
INSERT INTO waypost_blobuse (run_id, blob_id, name, media_type, size)
SELECT %(run)s, digest, '', '', {streaming.SIZE} FROM waypost_blob AS blob
WHERE digest = ANY(%(digests)s) AND {streaming.IS_THEIRS.format(tenants=OWNER)} FOR KEY SHARE ON CONFLICT DO NOTHING
"""
PIN = f"""
INSERT INTO waypost_blobpin (blob_id, tenant) SELECT digest, %(tenant)s FROM waypost_blob AS blob
WHERE digest = ANY(%(digests)s) AND {streaming.IS_THEIRS.format(tenants="ARRAY[%(tenant)s]")} FOR KEY SHARE
ON CONFLICT (blob_id, tenant) DO UPDATE SET expires_at = NULL
"""


def save(run_id: UUID, data: bytes) -> str:
    """In the database, whatever storage there is."""
    streaming.Keeper(run_id).record(streaming.SAVE_ROW, digest := codec.digest(data), len(data), data=data)
    return digest


def read(digest: str) -> bytes:
    if (data := read_all([digest]).get(digest)) is None:
        raise BlobDamaged.of(digest)
    return data


def read_all(digests: Iterable[str]) -> dict[str, bytes]:
    """Those of the blobs that exist and are whole. Only for what is known to fit in memory."""
    found = {}
    for digest, data, copy in Blob.objects.filter(digest__in=list(digests)).values_list("digest", "data", "copy"):
        if copy and not data:
            with suppress(BlobDamaged), streaming.open(digest) as file:
                data = file.read()
        if codec.digest(data := bytes(data)) == digest:
            found[digest] = data
    return found


def artifacts_in(data: bytes) -> list[str]:
    return [digest.decode() for digest in ARTIFACT.findall(data)]


def keep_artifacts(run_id: UUID, data: bytes, tenant: str | None = None) -> None:
    """They must outlive the run that made them. A run that has no row yet names its tenant."""
    if digests := artifacts_in(data):
        sql.rows(KEEP, {"run": run_id, "digests": digests, "owner": None if tenant is None else [tenant]})


def pin_artifacts(tenant: str, data: bytes) -> None:
    """For good, as the result of a `once` effect is kept."""
    if digests := artifacts_in(data):
        sql.rows(PIN, {"tenant": tenant, "digests": digests})


def needs_packing(data: bytes) -> bool:
    return len(data) > INLINE_BYTES or ARTIFACT.search(data) is not None


def pack(run_id: UUID, data: bytes, tenant: str | None = None) -> bytes:
    """Every value that is stored for a run comes through here, whichever way it came in."""
    keep_artifacts(run_id, data, tenant)
    return data if len(data) <= INLINE_BYTES else POINTER + save(run_id, data).encode()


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
