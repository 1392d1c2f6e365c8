"""A throw-away installation, and the ways of hurting it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import site
from waypost.local.home import Home

WORKERS = 2
LEASE_SECONDS = 3
OUTAGE_SECONDS = 0.5


class Site(site.Site):
    def __init__(self, folder: Path) -> None:
        super().__init__(Home(folder))
        self.workers: list[subprocess.Popen[bytes]] = []

    def start_servers(self) -> None:
        """Also points this process, and the workers that it starts, at them and at nothing else."""
        self.redis.start()
        self.postgres.start()
        self.enter_environment()
        os.environ.update(
            DJANGO_SETTINGS_MODULE="waypost.config.settings",
            DATABASE_URL=self.postgres.url,
            WAYPOST_AGENTS="benchmarks.chaos.agents",
            WAYPOST_LEASE_SECONDS=str(LEASE_SECONDS),
        )

    def start_workers(self) -> None:
        while len(self.workers) < WORKERS:
            with (self.home.folder("logs") / "workers.log").open("ab") as log:
                command = [sys.executable, "-P", "-m", "waypost", "worker"]
                self.workers.append(subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True))

    def stop(self) -> None:
        for worker in self.workers:
            _kill(worker)
        self.redis.stop()
        self.postgres.stop()

    def executors(self) -> dict[int, subprocess.Popen[bytes]]:
        """Each with its worker. Nothing outside these and the two servers is ever signalled."""
        reapers = [(reaper, worker) for worker in self.workers for reaper in psutil.Process(worker.pid).children()]
        return {child.pid: worker for reaper, worker in reapers for child in reaper.children()}

    def kill_worker(self, executor: int) -> None:
        worker = self.executors().get(executor, self.workers[0])
        _kill(worker)
        self.workers.remove(worker)
        self.start_workers()

    def kill_executor(self, executor: int) -> None:
        if executor not in self.executors():
            return self.kill_worker(executor)
        with suppress(ProcessLookupError):
            os.kill(executor, signal.SIGKILL)

    def empty_redis(self, _: int) -> None:
        self.redis.flush()

    def kill_redis(self, _: int) -> None:
        self.redis.send(signal.SIGKILL)
        self.redis.wait(30)
        time.sleep(OUTAGE_SECONDS)
        self.redis.restart()

    def restart_postgres(self, _: int) -> None:
        self.postgres.stop()
        time.sleep(OUTAGE_SECONDS)
        self.postgres.start()

    def crash_postgres(self, _: int) -> None:
        """An immediate shutdown: no checkpoint, and recovery from the write-ahead log."""
        self.postgres.send(signal.SIGQUIT)
        self.postgres.wait(60)
        self.postgres.restart()


# Three fifths are kills.
FAULTS = [Site.kill_worker, Site.kill_executor] * 3 + [
    Site.empty_redis,
    Site.kill_redis,
    Site.restart_postgres,
    Site.crash_postgres,
]


def _kill(worker: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker.pid, signal.SIGKILL)
    worker.wait()
