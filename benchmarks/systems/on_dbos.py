"""DBOS, with its defaults and with a queue that polls every 10 ms. It has no Conductor key, so it calls nobody."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dbos import DBOSClient

from benchmarks.systems import System

# Each takes a thread, and thousands would swamp the machine.
MOST_PARKED = 500
BUSY = "SELECT 1 FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING') AND name <> 'decision' LIMIT 1"


class Dbos(System):
    name = "dbos"
    packages = ("dbos",)
    options: tuple[str, ...] = ()

    def start(self) -> None:
        self.start_worker("benchmarks.programs.for_dbos", *self.options)
        self.site.marks.take("dbos", "ready")
        self.client = DBOSClient(system_database_url=self.url)

    def stop(self) -> None:
        if hasattr(self, "client"):
            self.client.destroy()
        super().stop()

    def submit(self, program: str, tag: str, **arguments: Any) -> None:
        name = "steps" if program == "long" else program
        self.client.enqueue({"queue_name": "runs", "workflow_name": name, "workflow_id": tag}, tag, **arguments)

    def is_idle(self) -> bool:
        return not self.ask(BUSY)

    def decision(self, tag: str) -> Callable[[], object]:
        self.site.marks.take(tag, "waiting")
        return lambda: self.client.send(tag, "approved")

    def replay(self, tag: str, count: int) -> float:
        """A fork past the last step replays them all. Only the time inside the function counts."""
        self.client.fork_workflow(tag, count + 1)
        ended = self.site.marks.take(tag, "end")
        return ended - self.site.marks.take(tag, "start")

    def park(self, count: int) -> int:
        tags = [f"parked-{number}" for number in range(min(count, MOST_PARKED))]
        for tag in tags:
            self.submit("decision", tag)
        for tag in tags:
            self.site.marks.take(tag, "waiting")
        return len(tags)


class PollingDbos(Dbos):
    """Suspended between its turns, so that its polling slows no other system."""

    name = "dbos_polling"
    options = ("0.01",)

    @contextmanager
    def turn(self) -> Iterator[None]:
        self.worker.send(signal.SIGCONT)
        time.sleep(0.05)
        with super().turn():
            yield
        self.worker.send(signal.SIGSTOP)
