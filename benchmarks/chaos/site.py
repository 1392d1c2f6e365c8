"""A throw-away installation, in which each worker has a network of its own."""

import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import site
from benchmarks.chaos.disks import Disk
from benchmarks.chaos.links import Network
from waypost.local.home import LOOPBACK, Home
from waypost.local.postgres import Postgres

# The model's client takes seconds to import, so only one worker pays for that after each kill.
POOLS = ["default", "default", "default", "models"]
LEASE_SECONDS = 4


class Program:
    """A command in a process group of its own. Nothing outside these and the two servers is ever signalled."""

    def __init__(self, arguments: list[str], log: Path, environment: dict[str, str]) -> None:
        self.log = log
        self._command = [sys.executable, "-P", "-m", "waypost", *arguments]
        self._environment = os.environ | environment
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, env=self._environment, stdout=log, stderr=log, start_new_session=True
            )

    def send(self, number: signal.Signals) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self.process.wait()


class Worker(Program):
    def __init__(self, site: "Site", number: int, receiver_port: int) -> None:
        self.number = number
        self.network = Network(ctx=multiprocessing.get_context("spawn"))
        self.network.start(os.setsid)
        self.postgres = self.network.link(site.postgres.address.port)
        self.redis = self.network.link(site.redis.address.port)
        self.receiver = self.network.link(receiver_port)
        receiver = f"http://{LOOPBACK}:{self.receiver.port()}/{number}"
        environment = {
            "DATABASE_URL": site.postgres.url.replace(f":{site.postgres.address.port}/", f":{self.postgres.port()}/"),
            "REDIS_URL": site.redis.url.replace(f":{site.redis.address.port}/", f":{self.redis.port()}/"),
            "CHAOS_RECEIVER": receiver,
            "OPENAI_BASE_URL": f"{receiver}/model",
            "OPENAI_API_KEY": "the-receiver-takes-any-key",
        }
        super().__init__(["worker", f"--pool={POOLS[number]}"], site.logs / f"worker-{number}.log", environment)

    def executors(self) -> dict[int, psutil.Process]:
        found: dict[int, psutil.Process] = {}
        with suppress(psutil.Error):
            for reaper in psutil.Process(self.process.pid).children():
                found |= {child.pid: child for child in reaper.children()}
        return found


class Site(site.Site):
    def __init__(self, folder: Path) -> None:
        super().__init__(Home(folder))
        self.logs = self.home.folder("logs")
        self.disks: dict[str, Disk] = {}
        self.workers: list[Worker] = []
        self.web: Program | None = None

    def start_servers(self) -> None:
        """Also points this process, and the programs that it starts, at them and at nothing else."""
        for name in ("database", "workspaces"):
            self.disks[name] = Disk(self.home.path / name)
        self.postgres = Postgres(Home(self.disks["database"].path), site.DURABLE)
        for name in ("logs", "pids"):
            (self.postgres.home.path / name).symlink_to(self.home.folder(name))
        self.redis.start()
        self.postgres.start()
        self.enter_environment()
        os.environ.update(
            DJANGO_SETTINGS_MODULE="waypost.config.settings",
            DATABASE_URL=self.postgres.url,
            WAYPOST_AGENTS="benchmarks.chaos.agents",
            WAYPOST_LEASE_SECONDS=str(LEASE_SECONDS),
        )

    def start_programs(self, receiver_port: int, web_port: int) -> None:
        self.web = Program(["web", f"--port={web_port}", "--processes=1"], self.logs / "web.log", {})
        for number in range(len(POOLS)):
            self.workers.append(Worker(self, number, receiver_port))

    def stop(self, *, keep_files: bool) -> None:
        for program in filter(None, [*self.workers, self.web]):
            program.kill()
        for worker in self.workers:
            worker.network.shutdown()
        self.redis.stop()
        self.postgres.stop()
        for disk in self.disks.values():
            disk.remove(keep_files=keep_files)
