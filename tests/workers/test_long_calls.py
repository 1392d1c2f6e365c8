from datetime import timedelta

import psutil

from tests.agents import long_calls
from tests.support.launch import eventually
from tests.support.troubles import signed_in
from waypost import submit
from waypost.runs.control import operating
from waypost.runs.database import clock
from waypost.runs.models import Checkpoint, RetryPolicy, Run, Step, StreamEntry
from waypost.runs.state import blobs
from waypost.tools.models import Effect

WITH_PROGRAMS = ["run", "system", "orphan", "pool", "clears-up", "write", "async"]


def is_at_work(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_a_cancel_ends_each_call_and_its_own_programs_while_progress_keeps_other_calls_alive(cluster, tmp_path):
    RetryPolicy.objects.update(max_attempts=1, when_exhausted="raise")
    folder = {"folder": str(tmp_path)}
    runs = {
        how: submit(long_calls.long_async_job if "async" in how else long_calls.long_job, folder | {"how": how})
        for how in [*WITH_PROGRAMS, "reports", "async-write"]
    }
    beside, idle, upload = (
        submit(one, folder) for one in (long_calls.neighbour, long_calls.idle_job, long_calls.upload_job)
    )
    worker = cluster.load("tests.agents.long_calls").start_worker("--concurrency=12")
    eventually(lambda: (len(list(tmp_path.glob("*.pid"))), len(list(tmp_path.glob("*.began")))) == (9, 4))
    began = clock.now()
    programs = {file.stem: psutil.Process(int(file.read_text())) for file in tmp_path.glob("*.pid")}

    for run in runs.values():
        operating.cancel(Run.objects.get(id=run.id))
    for how, run in runs.items():
        cluster.wait(run, *(("waiting", "settling") if "write" in how else ("cancelled",)))
        assert how not in programs or not is_at_work(programs[how]), how

    assert {file.stem for file in tmp_path.glob("*.term")} == set(WITH_PROGRAMS)
    assert (tmp_path / "cleared-up").exists() and not (tmp_path / "went-on").exists()
    assert not Checkpoint.objects.exists()
    writes = Effect.objects.exclude(run=upload.id)
    assert [(one.status, "told to stop" in one.note) for one in writes] == [("unknown", True)] * 2
    assert is_at_work(programs["neighbour"]) and is_at_work(programs["shared"])
    (tmp_path / "go").touch()
    assert blobs.readable(cluster.wait(beside).result) == 0

    assert cluster.json("submit", "relay", "left=12", "--wait")["result"] == 2**13

    eventually(lambda: clock.now() > began + timedelta(seconds=long_calls.IDLE_SECONDS))
    assert Effect.objects.get(run=upload.id, status="sending").quiet_at > clock.now()
    assert Run.objects.get(id=idle.id).status == "running"
    for run, name in ((idle, "crawls"), (upload, "uploads")):
        eventually(lambda run=run: StreamEntry.objects.filter(run=run.id).count() > 1)
        page = signed_in("viewer").get(f"/runs/{run.id}/steps/{Step.objects.get(run=run.id).id}/").content.decode()
        assert f"It {name} at last." in page and "data-live" in page
        assert "A helper" in page and "not for the page" not in page
    assert "at last." in worker.output and "A helper" not in worker.output
    (tmp_path / "uploads.enough").touch()
    assert blobs.readable(cluster.wait(upload).result) == "uploaded"
    (tmp_path / "crawls.enough").touch()
    eventually(lambda: Run.objects.get(id=idle.id).events.filter(kind="run.interrupted").exists(), 60)
