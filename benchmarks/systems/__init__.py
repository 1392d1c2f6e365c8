"""What the benchmark asks of a runtime. Each has one worker, in processes of its own, and a database of its own."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psutil

from benchmarks import marks
from benchmarks.site import Site
from benchmarks.sizes import new_tag
from waypost.local.process import Process

TABLE_BYTES = """
SELECT coalesce(sum(pg_total_relation_size(relid)), 0)::bigint FROM pg_stat_user_tables
"""


def wait_until(condition: Callable[[], object]) -> None:
    give_up = time.monotonic() + marks.PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > give_up:
            raise TimeoutError(f"A worker made no progress within {marks.PATIENCE_SECONDS} s.")
        time.sleep(0.01)


class System:
    name: str
    packages: tuple[str, ...] = ()

    def __init__(self, site: Site) -> None:
        self.site = site
        self.url = site.database(self.name)
        self.worker = Process(site.home, self.name)
        self._observer = site.postgres.connect(self.name)

    def start(self) -> None:
        raise NotImplementedError

    def submit(self, program: str, tag: str, **arguments: Any) -> None:
        raise NotImplementedError

    def is_idle(self) -> bool:
        """Whether all that was submitted has ended or waits, and that is committed."""
        raise NotImplementedError

    def decision(self, tag: str) -> Callable[[], object]:
        """Waits until that run asks for a decision, and returns the call that gives it."""
        raise NotImplementedError

    def replay(self, tag: str, count: int) -> float:
        """Seconds to take a run of the program `long` through its `count` finished steps again."""
        raise NotImplementedError

    def fork(self, tag: str) -> float:
        """Seconds to fork a run of the program `long` after its steps."""
        raise NotImplementedError

    def add_model(self, name: str) -> None:
        raise NotImplementedError

    def park(self, count: int) -> int:
        """Leaves up to that many runs waiting, and returns how many do."""
        raise NotImplementedError

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Around each measurement of this system."""
        yield
        wait_until(self.is_idle)

    def environment(self, database: str) -> dict[str, str]:
        return os.environ | {"DATABASE_URL": self.site.database(database)}

    def migrate(self, database: str) -> None:
        command = [sys.executable, "-m", "waypost", "migrate", "-v", "0"]
        subprocess.run(command, env=self.environment(database), check=True, stdout=subprocess.DEVNULL)

    def start_worker(self, *arguments: str) -> None:
        environment = self.environment(self.name) | {"PGAPPNAME": "worker"}
        with (self.site.home.folder("logs") / f"{self.name}.log").open("ab") as log:
            self.worker.spawn([sys.executable, "-m", *arguments], env=environment, stdout=log, stderr=log)

    def stop(self) -> None:
        if self.worker.running:
            os.killpg(self.worker.pid, signal.SIGKILL)
        self.worker.stop()
        self._observer.close()

    def ask(self, query: str, *values: Any) -> Any:
        row = self._observer.execute(query, values or None).fetchone()
        return row[0] if row else None

    def analyse(self) -> None:
        """As autovacuum does within a minute. Until then, a plan that was made for an empty table reads all of it."""
        self._observer.execute("ANALYZE")

    def stored_bytes(self) -> int:
        return self.ask(TABLE_BYTES)

    def processes(self) -> list[psutil.Process]:
        first = psutil.Process(self.worker.pid)
        return [first, *first.children(recursive=True)]

    def footprint(self) -> dict[str, float]:
        connections = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND application_name <> ''"
        return {
            "memory": sum(process.memory_info().rss for process in self.processes()) / 2**20,
            "threads": sum(process.num_threads() for process in self.processes()),
            "connections": self.ask(connections, self.name),
        }


def milliseconds_each(system: System, program: str, count: int, **arguments: int) -> float:
    system.submit(program, tag := new_tag(), count=count, **arguments)
    ended = system.site.marks.take(tag, "end")
    return 1000 * (ended - system.site.marks.take(tag, "start")) / count
