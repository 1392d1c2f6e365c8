"""Takes a file of any size into a blob and gives it back, one part in memory at a time."""

import hashlib
import io
import itertools
from collections.abc import Collection, Iterator
from datetime import timedelta
from gzip import GzipFile
from http.client import HTTPResponse, IncompleteRead
from typing import IO, Any, BinaryIO, NamedTuple
from uuid import UUID

from waypost.runs import codec, limits
from waypost.runs.awaiting import off_loop
from waypost.runs.database import clock, prepared
from waypost.runs.errors import BadArtifact, StorageError
from waypost.runs.state import copies
from waypost.runs.state.copies import patiently

# Each connection of a pool keeps buffers for the largest part that it has carried.
PART_BYTES = limits.MEGABYTE
# In a storage, where each part costs a request.
FILE_BYTES = 4 * limits.MEGABYTE
UPLOADS_LAST = timedelta(days=1)

# These three are about the row `blob`.
SIZE = "coalesce((SELECT size FROM waypost_blobcopy WHERE id = blob.copy_id), length(blob.data))"
ROW_IS_WHOLE = "encode(sha256(blob.data), 'hex') = blob.digest"
# Null stands for all tenants. Bytes that were stored outside any run are nobody's until a run has them.
IS_THEIRS = """(
    {tenants} IS NULL
    OR EXISTS (SELECT FROM waypost_blobpin WHERE blob_id = blob.digest AND tenant = ANY({tenants}))
    OR EXISTS (
        SELECT FROM waypost_blobuse JOIN waypost_run AS run ON run.id = run_id
        WHERE blob_id = blob.digest AND tenant = ANY({tenants})
    )
    OR NOT EXISTS (SELECT FROM waypost_blobuse WHERE blob_id = blob.digest)
        AND NOT EXISTS (SELECT FROM waypost_blobpin WHERE blob_id = blob.digest)
)"""

# Follows a `blob` that is locked, so that pruning cannot take it away before its keeper is recorded.
KEPT = """, used AS (
    INSERT INTO waypost_blobuse (run_id, blob_id, name, media_type, size)
    SELECT %(run)s::uuid, digest, %(name)s::text, %(media_type)s::text, %(size)s::bigint FROM blob
    WHERE %(run)s::uuid IS NOT NULL ON CONFLICT DO NOTHING
), pinned AS (
    INSERT INTO waypost_blobpin AS pin (blob_id, tenant, expires_at)
    SELECT digest, %(uploader)s::text, statement_timestamp() + %(lasting)s FROM blob
    WHERE %(uploader)s::text IS NOT NULL
    ON CONFLICT (blob_id, tenant) DO UPDATE SET expires_at = excluded.expires_at WHERE pin.expires_at IS NOT NULL
) SELECT FROM blob"""
SAVE_ROW = f"""
WITH blob AS (
    INSERT INTO waypost_blob AS blob (digest, data) VALUES (%(digest)s, %(data)s) ON CONFLICT (digest)
    DO UPDATE SET data = CASE WHEN blob.data = excluded.data THEN blob.data ELSE excluded.data END RETURNING digest
){KEPT}"""
# A whole row stays as it is: the journal may point to it, and must not need the storage.
COMMIT_COPY = f"""
WITH copy AS (
    UPDATE waypost_blobcopy SET expires_at = NULL, size = %(size)s WHERE id = %(copy)s AND NOT abandoned RETURNING id
), blob AS (
    INSERT INTO waypost_blob AS blob (digest, data, copy_id) SELECT %(digest)s::text, '', id FROM copy
    ON CONFLICT (digest) DO UPDATE SET
        copy_id = CASE WHEN NOT {ROW_IS_WHOLE} THEN excluded.copy_id END,
        data = CASE WHEN {ROW_IS_WHOLE} THEN blob.data ELSE '' END
    RETURNING digest
){KEPT}"""
KEEP_STORED = f"WITH blob AS (SELECT digest FROM waypost_blob WHERE digest = %(digest)s FOR KEY SHARE){KEPT}"

OPEN = f"""
SELECT {SIZE} FROM waypost_blob AS blob
WHERE digest = %(digest)s AND ({ROW_IS_WHOLE} OR length(data) = 0 AND copy_id IS NOT NULL)
    AND {IS_THEIRS.format(tenants="%(tenants)s::text[]")}"""
# The part that holds a position. A row's own bytes, which `OPEN` has checked, are cut into parts as they are read.
PART_AT = """
SELECT %(at)s::bigint, substring(data FROM least(%(at)s::bigint, length(data))::int + 1 FOR %(most)s::int), '', ''
FROM waypost_blob WHERE digest = %(digest)s AND length(data) > 0
UNION ALL (
    SELECT start, data, digest, name FROM waypost_blobpart WHERE start <= %(at)s::bigint
    AND copy_id = (SELECT copy_id FROM waypost_blob WHERE digest = %(digest)s AND length(data) = 0)
    ORDER BY start DESC LIMIT 1
)"""


class BlobDamaged(LookupError):
    @classmethod
    def of(cls, digest: str, hint: str = "") -> "BlobDamaged":
        return cls(f"The stored bytes {digest[:12]} are missing or were changed.{hint}")


class Keeper(NamedTuple):
    """For whom bytes are stored: a run, perhaps as an artifact of this name, or the tenant that uploads them."""

    run: UUID | None = None
    name: str = ""
    media_type: str = ""
    uploader: str | None = None

    def record(self, statement: str, digest: str, size: int, **more: Any) -> bool:
        values = self._asdict() | more | {"digest": digest, "size": size, "lasting": clock.offset + UPLOADS_LAST}
        return bool(prepared.rows(statement, values))


def save(file: IO[Any], keeper: Keeper) -> tuple[str, int]:
    """Returns the digest and the size. Storing bytes again repairs them, if they were damaged."""

    def record(statement: str, digest: str, size: int, **more: Any) -> bool:
        return patiently(lambda: keeper.record(statement, digest, size, **more))

    def is_stored(digest: str, size: int) -> bool:
        # An upload is always written, or its speed would tell that another tenant has the same bytes.
        return keeper.uploader is None and _is_whole(digest) and record(KEEP_STORED, digest, size)

    parts, whole = _parts(file, keeper.name), hashlib.sha256()
    first = list(itertools.islice(parts, 2))
    if not first or (len(first) == 1 and not copies.has_storage()):
        data = b"".join(first)
        record(SAVE_ROW, digest := codec.digest(data), len(data), data=data)
        return digest, len(data)
    if was_measured := keeper.uploader is None and can_rewind(file):
        if is_stored(*(found := measure(file, keeper.name))):
            return found
        first, parts = [], _parts(file, keeper.name)
    with copies.Writer() as copy:
        for data in itertools.chain(first, parts):
            whole.update(data)
            copy.add(data)
        if was_measured or not is_stored(whole.hexdigest(), copy.size):
            copy.require(record(COMMIT_COPY, whole.hexdigest(), copy.size, copy=copy.id))
            copy.is_committed = True
    return whole.hexdigest(), copy.size


def measure(file: IO[Any], name: str) -> tuple[str, int]:
    """The digest and the size that `save` would give."""
    whole, size = hashlib.sha256(), 0
    for data in _parts(file, name):
        whole.update(data)
        size += len(data)
    return whole.hexdigest(), size


def can_rewind(file: Any) -> bool:
    # It says that it can, whatever it reads from.
    if isinstance(packed := getattr(file, "buffer", file), GzipFile):
        return can_rewind(packed.fileobj)
    return getattr(file, "seekable", bool)()


def require_bearable(size: int, name: str) -> None:
    if size > limits.ARTIFACT_BYTES:
        raise BadArtifact(f"An artifact may take {limits.ARTIFACT_BYTES:,} bytes, and {name} takes more.")


def _parts(file: IO[Any], name: str) -> Iterator[bytes]:
    """From its start: a file that was just written stands at its end."""
    if can_rewind(file):
        file.seek(0)
    part, size, full = bytearray(), 0, FILE_BYTES if copies.has_storage() else PART_BYTES
    while piece := file.read(full - len(part)):
        piece = piece.encode() if isinstance(piece, str) else piece
        require_bearable(size := size + len(piece), name)
        part += piece
        if len(part) >= full:
            yield bytes(part)
            part.clear()
    if piece is None:
        raise BadArtifact(f"{name} is read from a non-blocking file, whose end cannot be told. Make it blocking.")
    # Read in pieces, the answer of `urlopen` passes a broken connection off as its end.
    if isinstance(file, HTTPResponse) and file.length:
        raise IncompleteRead(b"", file.length)
    if part:
        yield bytes(part)


def _is_whole(digest: str) -> bool:
    try:
        with open(digest) as file:
            return measure(file, "")[0] == digest
    except (BlobDamaged, StorageError):
        return False


def open(digest: str, name: str = "", tenants: Collection[str] | None = None) -> BinaryIO:
    """Hands out no byte before its part is checked. To these tenants, what only others have is missing."""
    values = {"digest": digest, "tenants": None if tenants is None else list(tenants)}
    if not (found := patiently(lambda: prepared.rows(OPEN, values))):
        raise BlobDamaged.of(digest, " A tenant can read only its own artifacts." if any(tenants or ()) else "")
    return io.BufferedReader(_Reader(digest, found[0][0], name), 64 * 1024)


class _Reader(io.RawIOBase):
    """Holds no lock and no connection between reads."""

    mode = "rb"

    def __init__(self, digest: str, size: int, name: str) -> None:
        self.digest, self.size, self.name = digest, size, name or digest
        self._position, self._start, self._part = 0, 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size}[whence]
        if position < 0:
            raise OSError("A file has no position before its start.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self.size:
            return 0
        if not 0 <= self._position - self._start < len(self._part):
            self._start, self._part = _part_at(self.digest, self._position)
        piece = memoryview(self._part)[self._position - self._start :][: len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)


@off_loop
def _part_at(digest: str, position: int) -> tuple[int, bytes]:
    values = {"digest": digest, "at": position, "most": PART_BYTES}
    for start, data, part_digest, name in patiently(lambda: prepared.rows(PART_AT, values)):
        data = copies.fetch(name) if name else data
        if position < start + len(data) and part_digest in ("", codec.digest(data)):
            return start, data
        if name and not data:
            raise BlobDamaged.of(digest, f" The storage has no file {name}. Do all processes have the same storage?")
    raise BlobDamaged.of(digest)
