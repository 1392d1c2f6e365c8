"""Real workers on the test's database, and the means to hurt them at exact moments."""

import itertools
import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.in_process import assert_events_tell_the_truth
from tests.support.launch import WAYPOST, eventually
from waypost.runs.control.explain import explanation
from waypost.runs.database import clock, sql
from waypost.runs.models import Run, Worker
from waypost.runs.models.states import FINAL

ROOT = Path(__file__).resolve().parents[2]
# The default. With a shorter one, a busy machine costs healthy workers their runs.
LEASE_SECONDS = 15


class WorkerProcess:
    """A `worker` command in a process group of its own. Signals go to the whole group, as a dying host's would."""

    def __init__(self, command, env, log):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command, cwd=ROOT, env=env, stdout=output, stderr=output, start_new_session=True
            )
        self.pid = self.process.pid

    @property
    def output(self):
        return self.log.read_text()

    @property
    def executor(self):
        (reaper,) = psutil.Process(self.pid).children()
        (executor,) = reaper.children()
        return executor

    def send(self, number):
        os.killpg(self.pid, number)

    def kill(self):
        self.close()
        self.lapse()

    def freeze(self):
        self.send(signal.SIGSTOP)
        self.lapse()

    def lapse(self):
        """Spares the test the wait for the leases of a worker that can no longer renew them."""
        Worker.objects.filter(pid=self.pid).update(expires_at=clock.expression())
        Run.objects.filter(status="running", owner__contains=f":{self.pid}/").update(lease_until=clock.expression())

    def close(self):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                self.send(signal.SIGKILL)
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)


class Trap:
    def __init__(self, armed):
        self.sprung = armed.with_suffix(".sprung")

    def wait(self):
        eventually(self.sprung.exists)
        return self

    def release(self):
        self.sprung.unlink()


class Cluster:
    def __init__(self, env, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.env = {**env, "WAYPOST_LEASE_SECONDS": str(LEASE_SECONDS), "WAYPOST_TEST_TRAPS": str(folder)}
        self.workers = []
        self._numbers = itertools.count()
        self.load()

    def load(self, *modules):
        """Sets the agent modules of the workers and commands started from now on."""
        self.env["WAYPOST_AGENTS"] = ",".join(["tests.support.traps", "waypost.examples.reconcile", *modules])
        return self

    def start_worker(self, *arguments, prefix=(), **env):
        log = self.folder / f"worker-{next(self._numbers)}.log"
        self.workers.append(WorkerProcess([*prefix, *WAYPOST, "worker", *arguments], {**self.env, **env}, log))
        return self.workers[-1]

    def trap(self, point, key="", run=""):
        """The next call that reaches `point` (see runs.faults) with `key` in its key stays there until released."""
        armed = self.folder / f"{point}.{next(self._numbers)}.armed"
        armed.with_suffix(".draft").write_text(f"{run} {key}")
        armed.with_suffix(".draft").rename(armed)
        return Trap(armed)

    def command(self, *arguments, **env):
        command = [*WAYPOST, *map(str, arguments)]
        return subprocess.run(command, cwd=ROOT, env={**self.env, **env}, capture_output=True, text=True, timeout=300)

    def json(self, *arguments):
        result = self.command(*arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def wait(self, run, status="succeeded", reason=None, seconds=120):
        """Waits for that status, and returns the run's row. Any other ending fails at once."""
        run_id = getattr(run, "id", run)

        def arrived():
            [(now, why)] = sql.rows("SELECT status, reason FROM waypost_run WHERE id = %s", [run_id])
            return now in FINAL or (now == status and reason in (None, why))

        with suppress(AssertionError):
            eventually(arrived, seconds)
        row = Run.objects.get(id=run_id)
        assert row.status == status and reason in (None, row.reason), f"{row.status} {row.reason}: {explanation(row)}"
        return row

    def close(self):
        for worker in self.workers:
            worker.close()
            print(f"--- {worker.log.name}\n{worker.output}")


@pytest.fixture
def cluster(waypost_env, tmp_path):
    cluster = Cluster(waypost_env, tmp_path / "cluster")
    yield cluster
    cluster.close()
    assert_events_tell_the_truth()
