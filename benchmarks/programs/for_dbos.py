"""A DBOS application with one queue. Its argument is the queue's polling interval, if that is not the default."""

import os
import sys
import threading

from dbos import DBOS

from benchmarks.marks import mark, work
from benchmarks.programs import CONCURRENCY

WEEK = 7 * 24 * 60 * 60


@DBOS.step()
def nothing(tag: str, number: int, size: int) -> str:
    return work(tag, number, size)


@DBOS.step()
def approved(tag: str) -> None:
    mark(tag, "next")


@DBOS.workflow(name="steps")
def steps(tag: str, count: int, size: int = 0) -> None:
    mark(tag, "start")
    for number in range(count):
        nothing(tag, number, size)
    mark(tag, "end")


@DBOS.workflow(name="decision")
def decision(tag: str) -> None:
    mark(tag, "waiting")
    DBOS.recv(timeout_seconds=WEEK)
    approved(tag)


if __name__ == "__main__":
    DBOS(config={"name": "benchmark", "system_database_url": os.environ["DATABASE_URL"], "enable_otlp": False})
    DBOS.launch()
    if sys.argv[1:]:
        DBOS.register_queue("runs", polling_interval_sec=float(sys.argv[1]), worker_concurrency=CONCURRENCY)
    else:
        DBOS.register_queue("runs")
    mark("dbos", "ready")
    threading.Event().wait()
