"""A blob's bytes as parts, in PostgreSQL or in a Django storage: how they are written, and how leftovers go.

Each part is a file of its own, since a storage may hold a whole file in memory. No name is used twice, so collecting
one copy cannot touch what another writer stores.
"""

import io
import itertools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID, uuid4

from django.conf import settings
from django.core.files.base import File
from django.core.files.storage import FileSystemStorage, Storage, storages
from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.models import Exists, OuterRef, QuerySet

from waypost.runs import codec, conf, context
from waypost.runs.database import clock, prepared, sql
from waypost.runs.errors import StorageError, describe
from waypost.runs.models import Blob, BlobCopy, BlobPart

T = TypeVar("T")

# How long a silent writer keeps its copy, and how long files outlast their blob, for the sake of a backup under way.
GRACE = timedelta(days=1)

BEGIN = """
INSERT INTO waypost_blobcopy (id, in_storage, expires_at) VALUES (%s, %s, statement_timestamp() + %s)
ON CONFLICT DO NOTHING"""
ADD = """
WITH copy AS (
    UPDATE waypost_blobcopy SET expires_at = statement_timestamp() + %(grace)s
    WHERE id = %(copy)s AND NOT abandoned RETURNING id
), part AS (
    INSERT INTO waypost_blobpart (copy_id, start, digest, data, name)
    SELECT id, %(start)s::bigint, %(digest)s::text, %(data)s::bytea, %(name)s::text FROM copy ON CONFLICT DO NOTHING
) SELECT FROM copy"""
# The ORM would load every part, in a project that listens to all deletions.
DELETE = "WITH parts AS (DELETE FROM waypost_blobpart WHERE copy_id = %s) DELETE FROM waypost_blobcopy WHERE id = %s"

logger = logging.getLogger(__name__)


def patiently(query: Callable[[], T]) -> T:
    """In a run, waits for the database as the journal does."""
    return session.journal.read(query) if (session := context.session()) else query()


def has_storage() -> bool:
    return conf.STORAGE in settings.STORAGES


@contextmanager
def _storage() -> Iterator[Storage]:
    if not has_storage():
        raise StorageError("These bytes are in a storage, and this process has none set up. See `doctor`.")
    try:
        with context.unchecked():
            yield storages[conf.STORAGE]
    except Exception as error:  # Each storage has errors of its own.
        raise StorageError(f"The storage of artifacts cannot be used: {describe(error)}") from error


def fetch(name: str) -> bytes:
    """Empty if there is no such file."""
    with _storage() as storage:
        try:
            with storage.open(name) as file:
                return file.read()
        except FileNotFoundError:
            return b""


def _put(name: str, data: bytes) -> str:
    with _storage() as storage:
        # Closed at once: boto3 keeps what it was given in a cycle, hundreds of parts before Python collects them.
        with io.BytesIO(data) as buffer:
            name = storage.save(name, File(buffer, name))
        # Django leaves that to the system, and after a power cut the database would name bytes that are not there.
        if isinstance(storage, FileSystemStorage):
            path = Path(storage.path(name))
            for made in (path, *path.parents[:3]):
                descriptor = os.open(made, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
        return name


def _name(copy: UUID, number: int) -> str:
    return f"waypost/{copy.hex[:2]}/{copy.hex}-{number}"


class Writer:
    """A context manager. Unless it is told that its copy was committed, it tries to leave nothing behind."""

    def __init__(self) -> None:
        self.id, self.size, self.is_committed = uuid4(), 0, False
        self._in_storage = has_storage()
        self._names: list[str] = []

    def __enter__(self) -> "Writer":
        values: list[Any] = [self.id, self._in_storage, clock.offset + GRACE]
        if self._in_storage and connection.in_atomic_block:
            # A rollback would take the record away, and leave the files.
            with context.unchecked(), closing(connections.create_connection(DEFAULT_DB_ALIAS)) as apart:
                apart.cursor().execute(BEGIN, values)
        else:
            patiently(lambda: prepared.rows(BEGIN, values))
        return self

    def add(self, data: bytes) -> None:
        part = {"start": self.size, "digest": codec.digest(data), "data": data, "name": ""}
        if self._in_storage:
            self._names.append(_put(_name(self.id, len(self._names)), data))
            part |= {"data": b"", "name": self._names[-1]}
        self.require(patiently(lambda: prepared.rows(ADD, part | {"copy": self.id, "grace": clock.offset + GRACE})))
        self.size += len(data)

    def require(self, still_there: object) -> None:
        if not still_there:
            raise StorageError("Storing stood still for over a day, and what it had stored was collected. Try again.")

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.is_committed or not issubclass(kind or Exception, Exception):
            return
        try:
            with context.unchecked():
                # A commit whose answer was lost may have gone through.
                own = BlobCopy.objects.filter(id=self.id)
                if own.exclude(expires_at=None).update(abandoned=True) or not own.exists():
                    _remove(self.id, self._in_storage, self._names)
        except Exception as error:
            logger.warning("An unfinished artifact is left for `prune`: %s", describe(error))


def _unused() -> QuerySet[BlobCopy]:
    return BlobCopy.objects.filter(~Exists(Blob.objects.filter(copy=OuterRef("id"))))


def collect() -> None:
    """Removes what writers left unfinished, and what no blob has any more."""
    now = clock.now()
    for in_storage, delay in ((False, timedelta(0)), (True, GRACE)):
        _unused().filter(expires_at=None, in_storage=in_storage).update(expires_at=now + delay)
    # The row's lock orders this with each statement of its writer. One that goes first moves `expires_at` on.
    _unused().filter(expires_at__lte=now).update(abandoned=True)
    found = list(BlobCopy.objects.filter(abandoned=True).order_by("in_storage").values_list("id", "in_storage"))
    for copy, in_storage in found:
        names = BlobPart.objects.filter(copy=copy).order_by("start").values_list("name", flat=True)
        _remove(copy, in_storage, list(names))


def _remove(copy: UUID, in_storage: bool, names: list[str]) -> None:
    if in_storage:
        with _storage() as storage:
            # A crash or a rollback leaves files with no row. The last goes first, so that the rest are found again.
            unrecorded = itertools.takewhile(storage.exists, (_name(copy, n) for n in itertools.count(len(names))))
            for name in reversed([*names, *unrecorded]):
                storage.delete(name)
    sql.rows(DELETE, [copy, copy])
