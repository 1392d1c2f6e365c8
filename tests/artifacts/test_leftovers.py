"""Crashes, rollbacks and `prune`, in PostgreSQL and in a storage."""

import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from datetime import timedelta

import pytest
from django.core.files.storage import FileSystemStorage
from django.core.management import call_command
from django.db import connection, transaction

from tests.artifacts.conftest import DATA, Pipe
from tests.support.in_process import wait_until_blocked
from waypost import Artifact, agent, step
from waypost.checks import health
from waypost.runs.control import artifacts
from waypost.runs.database import clock
from waypost.runs.errors import StorageError
from waypost.runs.models import Blob, BlobCopy, BlobPart
from waypost.runs.state import copies, streaming
from waypost.schedules.models import Schedule


class Killed(BaseException):
    """Nothing tidies up after it."""


def die(*_, **__):
    raise Killed


def prune(hours_later=0):
    clock.offset += timedelta(hours=hours_later)
    call_command("prune", "--older-than=0", stdout=io.StringIO())


def is_empty(files):
    return not (files() or BlobCopy.objects.exists() or BlobPart.objects.exists() or Blob.objects.exists())


def after(monkeypatch, owner, name, then):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: (original(*args, **kwargs), then())[0])


def test_what_a_crash_or_a_rollback_leaves_is_collected_and_the_same_bytes_stored_later_stay(
    anywhere, sandbox, monkeypatch
):
    with pytest.raises(Killed):
        Artifact.create(Pipe(midway=die))
    for owner, name in [(copies, "_put"), (streaming.Keeper, "record")]:
        with monkeypatch.context() as patch, pytest.raises(Killed):
            # With a file stored that has no row yet, and with everything stored but not committed.
            after(patch, owner, name, die) if name == "_put" else None
            patch.setattr(streaming.Keeper, "record", die)
            Artifact.create(DATA)
    with transaction.atomic():
        Artifact.create(DATA)
        transaction.set_rollback(True)
    assert not Blob.objects.exists()
    kept, before = Artifact.create(DATA), BlobCopy.objects.count()

    prune(23)
    assert BlobCopy.objects.count() == before >= 4
    prune(2)
    assert (BlobCopy.objects.count(), BlobPart.objects.count(), kept.read()) == (1, 4, DATA)
    assert len(anywhere()) == (4 if copies.has_storage() else 0)


def test_a_slow_writer_keeps_its_copy_and_one_that_stood_still_cannot_commit(anywhere, sandbox, monkeypatch):
    with pytest.raises(StorageError, match="was collected"):
        Artifact.create(Pipe(midway=lambda: prune(25)))
    assert is_empty(anywhere)
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="was collected"):
        after(patch, streaming, "_is_whole", lambda: prune(25))  # Between its last part and its commit.
        Artifact.create(Pipe())
    assert is_empty(anywhere)

    after(monkeypatch, copies.Writer, "add", lambda: prune(23))
    assert Artifact.create(DATA).read() == DATA


def test_collection_that_meets_a_commit_under_way_takes_nothing(anywhere, sandbox):
    def collect():
        try:
            copies.collect()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool, copies.Writer() as copy:
        copy.add(DATA)
        clock.offset += timedelta(days=2)
        artifact = Artifact(streaming.measure(io.BytesIO(DATA), "")[0], len(DATA), "a", "b")
        with transaction.atomic():
            assert streaming.Keeper().record(streaming.COMMIT_COPY, artifact.digest, copy.size, copy=copy.id)
            rival = pool.submit(collect)
            wait_until_blocked()
        rival.result()
    # Nor does a writer that never heard that its commit went through.
    assert artifact.read() == DATA


def test_prune_frees_the_bytes_and_leaves_files_a_day_for_a_backup(anywhere, sandbox):
    sandbox.run(agent(name="work")(lambda: Artifact.create(DATA)))
    files = anywhere()
    prune()
    assert not Blob.objects.exists() and anywhere() == files and (files or is_empty(anywhere))
    prune(25)
    assert is_empty(anywhere)


def test_an_upload_goes_after_a_day_unless_a_run_or_a_schedule_has_it(sandbox):
    @agent
    def daily(file: Artifact): ...

    unused, scheduled = (artifacts.upload(io.BytesIO(data), "a", None, "") for data in (b"1", b"2"))
    schedule = Schedule.objects.create(name="s", agent="daily", cron="0 7 * * *", input={"file": asdict(scheduled)})
    prune(23)
    assert unused.read() == b"1"
    prune(2)
    assert Blob.objects.get().digest == scheduled.digest and artifacts.is_artifact(scheduled.digest)
    schedule.delete()
    prune()
    assert not Blob.objects.exists()


def test_a_step_is_tried_again_while_the_storage_is_down(storage, sandbox, monkeypatch):
    def fail_once():
        if len(storage()) == 2 and not failed:
            failed.append(True)
            raise ConnectionError("no route")

    failed = []
    after(monkeypatch, FileSystemStorage, "save", fail_once)
    run = sandbox.run(agent(name="work")(lambda: step(name="export")(lambda: Artifact.create(DATA))()))
    sandbox.advance(60)
    assert (failed, run.result.read(), len(storage())) == ([True], DATA, 4)


def test_doctor_notices_a_storage_that_is_another_or_none(storage, settings):
    def found():
        return next(one for one in health.examine(probe_seconds=0, every_run=False) if one.name == "storage").detail

    artifact = Artifact.create(b"small")
    assert "has the newest file" in found()
    [file] = storage()
    file.unlink()
    assert "Do all processes have the same storage?" in found()
    settings.STORAGES = {}
    assert "WAYPOST_STORAGE is not set here" in found()
    with pytest.raises(StorageError, match="has none set up"):
        artifact.read()
