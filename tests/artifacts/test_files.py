"""Artifacts as files, in an agent's code and outside it."""

import asyncio
import gzip
import hashlib
import io
import os
import zipfile
from dataclasses import replace
from http.client import HTTPResponse, IncompleteRead
from types import SimpleNamespace

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.artifacts.conftest import DATA, PART, Pipe
from waypost import Artifact, Refused, agent, generate, step, tool
from waypost.connectors import Mail
from waypost.patterns import tool_loop
from waypost.runs import codec, limits
from waypost.runs.models import Blob, BlobCopy, BlobPart
from waypost.runs.state import blobs
from waypost.testing import calling

pytestmark = pytest.mark.usefixtures("small_parts")


def test_every_kind_of_source_gives_the_same_artifact_and_one_copy(anywhere, tmp_path):
    with (path := tmp_path / "März.csv").open("w+b") as just_written:
        just_written.write(DATA)
        sources = [Pipe(), just_written, path, DATA, bytearray(DATA), Pipe(), SimpleUploadedFile("a.pdf", DATA)]
        made = [Artifact.create(source) for source in sources]
        assert not just_written.closed

    assert {(one.digest, one.size) for one in made} == {(hashlib.sha256(DATA).hexdigest(), len(DATA))}
    assert [one.name for one in made] == ["artifact", "März.csv", "März.csv", *["artifact"] * 3, "a.pdf"]
    assert (made[2].media_type, made[0].read()) == ("text/csv", DATA)
    assert (BlobCopy.objects.count(), BlobPart.objects.count()) == (1, 4)
    in_database = sum(len(part.data) for part in BlobPart.objects.all())
    assert sorted([in_database, sum(file.stat().st_size for file in anywhere())]) == [0, len(DATA)]


def test_any_size_comes_back_and_a_file_can_seek(anywhere):
    for size in (0, 1, PART - 1, PART, PART + 1, 2 * PART, len(DATA)):
        assert Artifact.create(Pipe(DATA[:size])).read() == DATA[:size]
    assert Artifact.create(io.StringIO("é" * 2 * PART)).read().decode() == "é" * 2 * PART
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("a", DATA * 30), archive.writestr("b", "last")
    with Artifact.create(packed).open() as file, zipfile.ZipFile(file) as archive:
        assert (archive.read("b"), archive.read("a")) == (b"last", DATA * 30)
        assert (file.seek(10**6), file.read()) == (10**6, b"")


def test_the_query_log_of_debug_mode_keeps_no_bytes(db):
    with CaptureQueriesContext(connection) as log:
        Artifact.create(DATA)
    assert len(log) > 4 and not any(DATA[:8].hex() in query["sql"] for query in log)


def test_bytes_in_a_row_as_release_0_1_left_them_are_read_in_parts(db):
    Blob.objects.create(digest=codec.digest(DATA), data=DATA)
    with Artifact(codec.digest(DATA), len(DATA), "old", "text/plain").open() as file:
        assert len(file.read1(len(DATA))) == PART
        assert (file.seek(-PART - 5, os.SEEK_END), file.read()) == (2 * PART + 12, DATA[-PART - 5 :])


def test_damage_is_never_handed_out_and_storing_again_repairs_it(anywhere):
    artifact = Artifact.create(DATA)
    for is_gone in (False, True):
        part = BlobPart.objects.filter(copy=Blob.objects.get().copy, start=PART)
        if files := [file for file in anywhere() if str(file).endswith(part.get().name)]:
            files[0].unlink() if is_gone else files[0].write_bytes(b"x" * PART)
        else:
            part.delete() if is_gone else part.update(data=b"x" * PART)
        with artifact.open() as file, pytest.raises(LookupError, match="missing or were changed") as raised:
            assert file.read1(len(DATA)) == DATA[:PART]
            file.read(1)
        assert ("The storage has no file waypost/" in str(raised.value)) == bool(files and is_gone)
        assert Artifact.create(Pipe() if is_gone else DATA).read() == DATA


def response(body, length):
    """As `urlopen` gives it."""
    sent = io.BytesIO(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (length, body))
    (answer := HTTPResponse(SimpleNamespace(makefile=lambda mode: sent))).begin()
    return answer


def test_a_download_is_stored_only_if_all_of_it_came(db):
    for size in (10, len(DATA) - 1):
        with pytest.raises(IncompleteRead):
            Artifact.create(response(DATA[:size], len(DATA)))
    assert not (Blob.objects.exists() or BlobCopy.objects.exists())
    assert Artifact.create(response(DATA, len(DATA))).read() == DATA


@pytest.mark.parametrize("mode", ["rb", "rt"])
def test_a_download_can_be_unpacked_on_its_way_in(db, mode):
    packed = gzip.compress(text := DATA.hex().encode() * 50)
    with gzip.open(response(packed, len(packed)), mode) as file:
        assert Artifact.create(file).read() == text


@pytest.mark.parametrize("wrong", [None, 5, {"a": 1}, "closed", "write-only", "too large"])
def test_what_cannot_be_an_artifact_is_refused(db, wrong, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ARTIFACT_BYTES", len(DATA) - 1)
    with (tmp_path / "a").open("wb") as closed:
        pass
    with (tmp_path / "b").open("wb") as write_only, pytest.raises(Refused, match="made of|for reading|takes more"):
        Artifact.create({"closed": closed, "write-only": write_only, "too large": Pipe()}.get(str(wrong), wrong))
    assert not (Blob.objects.exists() or BlobCopy.objects.exists())


def test_a_run_stores_and_reads_unseen_by_the_guard_and_its_fork_keeps_the_bytes(anywhere, sandbox):
    @step
    async def shout(file: Artifact) -> Artifact:
        with file.open() as source:
            assert source.read(5) == DATA[:5]
            return await asyncio.to_thread(Artifact.create, Pipe(source.read().upper()), name="loud")

    @agent
    async def work() -> Artifact:
        return await shout(Artifact.create(DATA))

    run = sandbox.run(work, observe=True)
    assert (run.result.read(), run.effects) == (DATA[5:].upper(), [])
    assert sandbox.run(work).fork().result == run.result and BlobCopy.objects.count() == 2


def test_the_journal_never_needs_the_storage(storage, sandbox):
    value = "x" * 2 * blobs.INLINE_BYTES
    Artifact.create(codec.encode(value))
    assert blobs.read(digest := Blob.objects.get().digest) == codec.encode(value)
    assert sandbox.run(agent(name="work")(lambda: value)).result == value
    for file in storage():
        file.unlink()
    assert blobs.read(digest) == codec.encode(value)


def test_what_would_read_a_large_one_whole_refuses(sandbox, monkeypatch, mailoutbox):
    large, small = Artifact.create("x" * 5001, name="all.txt"), Artifact.create("few", name="few.txt")
    monkeypatch.setattr(limits, "VALUE_BYTES", 5000)
    with pytest.raises(Refused, match=r"all.txt takes 5,001 bytes.*open\(\)"):
        replace(large, size=1).read()

    @agent
    def prompting():
        return generate(["Sum it up.", large])

    sandbox.model.otherwise("Done.")
    assert "a model is sent at most 5,000" in sandbox.run(prompting).explanation

    @tool
    def send(file: Artifact):
        Mail().send("a@example.com", "Report", "Here.", attachments={file.name: file})

    @agent
    def mailing():
        send(small), send(large)

    assert "too large for a mail" in sandbox.run(mailing).explanation
    assert [mail.attachments[0].content for mail in mailoutbox] == ["few"]

    @tool(read_only=True)
    def export() -> Artifact:
        """Exports."""
        return large

    sandbox.model.says(calling("export"), calling("read_result", reference=large.digest), "Done.")
    assert sandbox.run(agent(name="looping")(lambda: tool_loop("Read.", [export]))).result == "Done."
    assert "all.txt is too large to read as text" in str(sandbox.model.requests[-1])


def test_the_command_puts_and_gets_and_leaves_no_half_file(db, tmp_path):
    (tmp_path / "in.bin").write_bytes(DATA)
    digest = codec.digest(DATA)
    call_command("artifact", "put", tmp_path / "in.bin", stdout=(printed := io.StringIO()))
    assert f'"digest": "{digest}", "size": {len(DATA)}, "name": "in.bin"' in printed.getvalue()
    call_command("artifact", "get", digest, f"--output={tmp_path / 'out'}")
    assert (tmp_path / "out").read_bytes() == DATA

    BlobPart.objects.filter(start=2 * PART).delete()
    for arguments, cause in [
        (["get", digest, f"--output={tmp_path / 'half'}"], "missing or were changed"),
        (["get", digest, f"--output={tmp_path / 'out'}"], "File exists"),
        (["get", digest[:12]], "There is no artifact"),
        (["put", tmp_path], "Is a directory"),
        (["put", tmp_path / "out", "--tenant=nobody"], "no tenant named"),
        (["put", tmp_path / "out", "--output=x"], "goes with"),
    ]:
        with pytest.raises(CommandError, match=cause):
            call_command("artifact", *arguments)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.bin", "out"]
    assert (tmp_path / "out").read_bytes() == DATA
