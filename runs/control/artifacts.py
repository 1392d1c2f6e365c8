"""Artifacts that cross the edge of a run: checked on the way in, and found again for a download."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, Any
from uuid import UUID

from waypost.runs import codec, conf, tenancy
from waypost.runs.codec import nesting
from waypost.runs.database import sql
from waypost.runs.errors import Refused
from waypost.runs.models import BlobPin, BlobUse, Run
from waypost.runs.state import streaming
from waypost.runs.text import clean, require_label
from waypost.runs.values import Artifact, labelled

FIELD_TYPES = {"digest": str, "size": int, "name": str, "media_type": str}
# The lock keeps pruning away until the caller's transaction has recorded its use.
SIZES = f"""
SELECT digest, {streaming.SIZE} FROM waypost_blob AS blob
WHERE digest = ANY(%(digests)s) AND {streaming.IS_THEIRS.format(tenants="%(tenants)s::text[]")} FOR KEY SHARE"""


def is_file(value: Any) -> bool:
    """Plain JSON has no classes, so an artifact is known there by its fields."""
    return isinstance(value, dict) and {name: type(item) for name, item in value.items()} == FIELD_TYPES


def in_plain(value: Any) -> Iterator[Artifact]:
    return (Artifact(**fields) for fields in _look_alikes(value) if is_file(fields))


def named_in(data: bytes, schemas: Sequence[Any] | None = None) -> list[Artifact]:
    """In a value from outside. Plain JSON counts where a JSON Schema wants an artifact, or none is known yet."""
    if b'"digest":' not in data:
        return []
    wanted = any(Artifact.__name__ in (one.get("title"), *one.get("$defs", ())) for one in schemas or ())
    found = nesting.instances(codec.decode(codec.without_details(data)), Artifact)
    for fields in _look_alikes(codec.readable(data)):
        if wanted or (schemas is None and len(fields) == len(FIELD_TYPES)):
            with suppress(codec.Mismatch):
                found.append(codec.decode(codec.encode(fields), Artifact))
    return list(dict.fromkeys(found))


def _look_alikes(value: Any) -> Iterator[dict[str, Any]]:
    return (part for part in nesting.parts(value) if isinstance(part, dict) and part.keys() >= FIELD_TYPES.keys())


def upload(file: IO[bytes], name: str, media_type: str | None, tenant: str) -> Artifact:
    """Stores it for this tenant. Unless a run or a schedule takes it up, it is pruned after a day."""
    media_type = labelled(name, media_type)
    return Artifact(*streaming.save(file, streaming.Keeper(name=name, uploader=tenant)), name, media_type)


def require_stored(artifacts: Sequence[Artifact]) -> None:
    """What only other tenants have is not stored, as far as this request can tell."""
    visible, digests = tenancy.visible(), [clean(one.digest) for one in artifacts]
    values = {"digests": digests, "tenants": None if visible is None else list(visible)}
    sizes = dict(sql.rows(SIZES, values)) if artifacts else {}
    for one in artifacts:
        require_label(one.name, "An artifact's name")
        require_label(one.media_type, "A media type")
        if one.digest not in sizes:
            raise Refused(
                f"The artifact {one.name!r} is not stored: nothing has the digest {one.digest!r:.70}. "
                f"Upload it, store it with Artifact.create, or give `{conf.program()} submit` the file's path."
            )
        if one.size != sizes[one.digest]:
            raise Refused(f"The artifact {one.name!r} gives a wrong size: it has {sizes[one.digest]:,} bytes.")


def admit(run_id: UUID | None, artifacts: Sequence[Artifact]) -> None:
    """Makes them artifacts of this run, which can be downloaded for as long as it is kept."""
    require_stored(artifacts)
    uses = [
        BlobUse(run_id=run_id, blob_id=one.digest, name=one.name, media_type=one.media_type, size=one.size)
        for one in artifacts
        if run_id
    ]
    BlobUse.objects.bulk_create(uses, ignore_conflicts=True)


def admit_own(run: Run, artifacts: Sequence[Artifact]) -> None:
    """For those that data names, which may come from a model or a customer: only the tenant's own count as stored."""
    with tenancy.limited_to([run.tenant]):
        admit(run.id, artifacts)


def is_artifact(digest: str) -> bool:
    """Other blobs are large values of the journal, in which secret arguments are not masked."""
    named = BlobUse.objects.filter(blob=clean(digest)).exclude(name="")
    return named.exists() or BlobPin.objects.filter(blob=clean(digest)).exists()


def with_uses(artifacts: Sequence[Artifact]) -> list[tuple[Artifact, BlobUse | None]]:
    """Each once, with a run's record of it: a parent or a child may have made it. In at most one query."""
    named = BlobUse.objects.filter(blob__in=[clean(one.digest) for one in artifacts]).exclude(name="")
    uses = list(named.order_by("blob_id", "name", "-id").distinct("blob_id", "name"))
    by_name, by_digest = {(use.blob_id, use.name): use for use in uses}, {use.blob_id: use for use in uses}
    return [(one, by_name.get((one.digest, one.name), by_digest.get(one.digest))) for one in dict.fromkeys(artifacts)]
