"""Many small blobs at once. A run keeps them as it keeps any other, so forks and pruning need no rule of their own."""

from collections.abc import Collection, Mapping
from uuid import UUID

from waypost.runs import codec, limits
from waypost.runs.database import sql
from waypost.runs.state import blobs, streaming

# A larger file is streamed.
SMALL_BYTES = limits.MEGABYTE
BATCH_BYTES, BATCH_FILES = 4 * limits.MEGABYTE, 2000

# Both lock a blob that exists, so that pruning cannot take it away before its use is seen.
KEEP = f"""
WITH found AS (
    SELECT digest, wanted.size FROM unnest(%(digests)s::text[], %(sizes)s::bigint[]) AS wanted (digest, size)
    JOIN waypost_blob AS blob USING (digest) WHERE NOT %(only_whole)s OR {streaming.ROW_IS_WHOLE}
    ORDER BY digest FOR KEY SHARE OF blob
), used AS (
    INSERT INTO waypost_blobuse (run_id, blob_id, name, media_type, size)
    SELECT %(run)s, digest, '', '', size FROM found ON CONFLICT DO NOTHING
) SELECT digest FROM found"""
SAVE = """
WITH blob AS (
    INSERT INTO waypost_blob (digest, data) VALUES {rows}
    ON CONFLICT (digest) DO UPDATE SET data = excluded.data RETURNING digest
)
INSERT INTO waypost_blobuse (run_id, blob_id, name, media_type, size)
SELECT %s, digest, '', '', size FROM blob JOIN unnest(%s::text[], %s::bigint[]) AS new (digest, size) USING (digest)
ON CONFLICT DO NOTHING"""


def keep(run_id: UUID, sizes: Mapping[str, int], *, only_whole: bool = False) -> set[str]:
    """Returns those of the digests that are stored."""
    values = {"run": run_id, "digests": list(sizes), "sizes": list(sizes.values()), "only_whole": only_whole}
    return {digest for (digest,) in sql.rows(KEEP, values)}


def read(digests: Collection[str]) -> dict[str, bytes]:
    found = blobs.read_all(digests) if digests else {}
    for digest in set(digests) - found.keys():
        raise streaming.BlobDamaged.of(digest)
    return found


class Batch:
    """Sends only what the database does not have, or has in a damaged row."""

    def __init__(self, run_id: UUID) -> None:
        self.run_id = run_id
        self._waiting: dict[str, bytes] = {}
        self._bytes = 0

    def add(self, data: bytes) -> str:
        digest = codec.digest(data)
        self._waiting[digest] = data
        self._bytes += len(data)
        if self._bytes >= BATCH_BYTES or len(self._waiting) >= BATCH_FILES:
            self.flush()
        return digest

    def flush(self) -> None:
        waiting, self._waiting, self._bytes = self._waiting, {}, 0
        sizes = {digest: len(data) for digest, data in waiting.items()}
        # In order, so that two runs that store the same files cannot deadlock.
        if sizes and (new := sorted(sizes.keys() - keep(self.run_id, sizes, only_whole=True))):
            rows = [value for digest in new for value in (digest, waiting[digest])]
            statement = SAVE.format(rows=", ".join(["(%s, %s)"] * len(new)))
            sql.rows(statement, [*rows, self.run_id, new, [sizes[digest] for digest in new]])
