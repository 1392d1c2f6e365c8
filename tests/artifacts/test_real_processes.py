"""Real commands, servers and workers, with the bytes in PostgreSQL and in S3. `-s` prints the memory figures."""

import hashlib
import json
import os
import random
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx2
import psutil
import pytest
from django.conf import settings
from django.test import Client

from tests.support.in_process import make_user
from tests.support.launch import WAYPOST
from tests.support.s3 import s3_server
from tests.support.web import serving
from waypost.api import tokens
from waypost.runs.database import clock
from waypost.runs.limits import MEGABYTE
from waypost.runs.models import Blob, BlobCopy, BlobPart, BlobPin, BlobUse
from waypost.runs.state import blobs
from waypost.runs.state.streaming import FILE_BYTES

pytestmark = pytest.mark.exhaustive

MEGABYTES = int(os.environ.get("WAYPOST_TEST_ARTIFACT_MB", "1024"))


@pytest.fixture(params=["postgresql", "s3"])
def bucket(request, cluster, monkeypatch):
    cluster.load("tests.agents.bulky")
    if request.param == "postgresql":
        yield None
        return
    with s3_server(monkeypatch) as (env, bucket):
        cluster.env |= env
        yield bucket


def digest_of(pieces):
    whole = hashlib.sha256()
    for piece in pieces:
        whole.update(piece)
    return whole.hexdigest()


def fill(path, megabytes, seed):
    """With bytes that do not compress. Returns their digest."""
    block = random.Random(seed).randbytes(MEGABYTE - 8)
    with path.open("wb") as file:
        for number in range(megabytes):
            file.write(number.to_bytes(8) + block)
        file.write(seed.encode())
    return digest_of(pieces_of(path))


def pieces_of(path):
    with path.open("rb") as file:
        yield from iter(lambda: file.read(MEGABYTE), b"")


def peak(pid):
    """The most memory that the process has had so far, in MB."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def measured(cluster, *arguments):
    """The command's output and its peak. The kernel's own figure at exit would include what it had before `exec`."""
    with subprocess.Popen([*WAYPOST, *map(str, arguments)], env=cluster.env, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            with suppress(TypeError, OSError):
                most = peak(process.pid)
            time.sleep(0.01)
        assert process.returncode == 0
        return process.stdout.read(), most


@pytest.mark.skipif(not psutil.LINUX, reason="It reads /proc.")
@pytest.mark.timeout(1800)
def test_a_gigabyte_goes_in_and_out_every_way_in_under_100_mb(bucket, cluster, tmp_path):
    user, browser = make_user("ann", "operator"), Client()
    browser.force_login(user)
    token = {"Authorization": f"Bearer {tokens.add(user, 'tests')[1]}"}
    cookie = {"Cookie": f"{settings.SESSION_COOKIE_NAME}={browser.session.session_key}"}
    worker, file = cluster.start_worker(), tmp_path / "large.bin"

    def download(address, headers):
        with web.stream("GET", address, headers=headers) as answer:
            return digest_of(answer.raise_for_status().iter_bytes())

    def peaks(megabytes):
        found = {}

        def note_web(way):
            (server,) = (one for one in psutil.Process().children() if "web" in one.cmdline())
            found[way] = [peak(one.pid) for one in (server, *server.children(recursive=True))]

        digest = fill(file, megabytes, "api")
        length = {"Content-Length": str(file.stat().st_size)}
        made = web.post("/api/v1/artifacts", content=pieces_of(file), headers=token | length)
        assert made.json()["digest"] == digest
        note_web("API upload")
        assert download(made.headers["Location"], token) == digest
        note_web("API download")

        digest = fill(file, megabytes, "put")
        printed, found["artifact put"] = measured(cluster, "artifact", "put", file)
        file.unlink()
        _, found["artifact get"] = measured(cluster, "artifact", "get", json.loads(printed)["digest"], "--output", file)
        assert digest_of(pieces_of(file)) == digest

        # In one row, as 0.1.0 stored it.
        digest = fill(file, min(megabytes, 63), "old")
        BlobPin.objects.create(blob=Blob.objects.create(digest=digest, data=file.read_bytes()))
        file.unlink()
        _, found["artifact get, one row"] = measured(cluster, "artifact", "get", digest, "--output", file)
        assert digest_of(pieces_of(file)) == digest

        fill(file, megabytes, "submit")
        printed, found["submit"] = measured(cluster, "submit", "signs", f"file={file}", "--json")
        run = cluster.wait(json.loads(printed)["id"], seconds=600)
        found["step"] = peak(worker.executor.pid)
        use = BlobUse.objects.get(run=run, name="signed.bin")
        with file.open("ab") as appended:
            appended.write(b"signed")
        assert download(f"/runs/{run.id}/artifacts/{use.id}/", cookie) == digest_of(pieces_of(file))
        note_web("console download")
        file.unlink()
        return {way: sum(one) if isinstance(one, list) else one for way, one in found.items()}

    with serving(cluster.env, tmp_path / "web.log") as web:
        small, large = peaks(0), peaks(MEGABYTES)
        # Damage midway must not look like the end.
        (last := BlobPart.objects.filter(start=FILE_BYTES).latest("id")).delete()
        with pytest.raises(httpx2.RemoteProtocolError):
            download(f"/api/v1/artifacts/{last.copy.blobs.get().digest}", token)

    extra = {way: round(large[way] - small[way]) for way in large}
    print(f"\nExtra MB for {MEGABYTES} MB:", extra)
    assert max(extra.values()) < 100, extra
    assert BlobPart.objects.exclude(data=b"").exists() == (bucket is None)


def test_a_worker_killed_while_it_stores_loses_nothing_and_prune_collects_the_rest(bucket, cluster, tmp_path):
    def stored():
        parts = BlobPart.objects.count()
        assert bucket is None or len(list(bucket.objects.all())) == parts
        return parts

    fill(file := tmp_path / "in.bin", 17, "kill")
    trap, doomed = cluster.trap("midway"), cluster.start_worker()
    run = cluster.json("submit", "signs", f"file={file}")["id"]
    trap.wait()
    doomed.kill()
    cluster.start_worker()
    result = blobs.readable(cluster.wait(run).result)
    each, unfinished = (5, 3) if bucket else (18, 12)
    assert stored() == 2 * each + unfinished

    BlobCopy.objects.exclude(expires_at=None).update(expires_at=clock.now())
    cluster.json("prune")
    assert stored() == 2 * each
    assert cluster.command("artifact", "get", result["digest"], "--output", tmp_path / "out").returncode == 0
    assert (tmp_path / "out").read_bytes() == file.read_bytes() + b"signed"
    checks = json.loads(cluster.command("doctor", "--json").stdout)["checks"]
    assert {one["name"]: one["status"] for one in checks}["storage"] == "ok"

    # A crash test reads its input from the storage, and writes nothing there.
    given = {"digest": result["digest"], "size": result["size"], "name": "a", "media_type": "a/b"}
    assert cluster.json("crashtest", "signs", f"file={json.dumps(given)}", "--sample=1", "--yes")["ok"]
    assert stored() == 2 * each
