"""The `worker` command's own process. It runs no agent code, so nothing that an agent does can stop its work."""

import logging
import signal
import time

from waypost.runs.worker.activity import Entry
from waypost.runs.worker.executor_process import ExecutorProcess, Lease
from waypost.runs.worker.presence import Presence

TICK_SECONDS = 0.05
# Processes for runs suspected of killing theirs, one run each.
MOST_ISOLATED = 4
PAUSE_AFTER_FAILED_START_SECONDS = 2

logger = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, concurrency: int, pools: list[str]) -> None:
        self.concurrency = concurrency
        self.pools = pools
        self.executors: list[ExecutorProcess] = []
        self.presence = Presence(concurrency, pools, self._leases, self._slow_calls)
        self._stop_requests = 0
        self._next_start = 0.0

    def run(self) -> None:
        """Until SIGTERM or Ctrl-C, which lets current calls finish. A second signal ends them."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._request_stop)
        self.presence.start()
        logger.info("Worker %s serves %s.", self.presence.row, ", ".join(self.presence.row.serves))
        while not self._stop_requests:
            self._start_missing()
            self._tick()
        for executor in self.executors:
            executor.drain()
        logger.info("Stopping once the current steps have finished. A second signal stops them at once.")
        while self.executors:
            self._tick()
        self.presence.leave()

    def _tick(self) -> None:
        time.sleep(TICK_SECONDS)
        self.executors = [executor for executor in self.executors if self._attend(executor)]

    def _request_stop(self, *_: object) -> None:
        self._stop_requests += 1

    def _attend(self, executor: ExecutorProcess) -> bool:
        was_ready = executor.is_ready
        if self._stop_requests > 1:
            executor.kill()
            return False
        if executor.watch(is_held=self.presence.holds):
            return True
        if not was_ready:
            self._next_start = time.monotonic() + PAUSE_AFTER_FAILED_START_SECONDS
        return False

    def _start_missing(self) -> None:
        if time.monotonic() < self._next_start:
            return
        taking_work = [executor for executor in self.executors if not executor.draining]
        if all(executor.isolated for executor in taking_work):
            self._start(self.concurrency, isolated=False)
        isolated = [executor for executor in taking_work if executor.isolated]
        # One at a time, and only while none is free to take a suspect.
        if self.presence.suspects_queued and len(isolated) < MOST_ISOLATED and all(one.leases for one in isolated):
            self.presence.suspects_queued = 0
            self._start(1, isolated=True)

    def _start(self, concurrency: int, *, isolated: bool) -> None:
        executor = ExecutorProcess(
            str(self.presence.row),
            concurrency,
            self.pools,
            self.presence.revoke,
            self.presence.doubt,
            isolated=isolated,
        )
        self.executors = [*self.executors, executor]

    def _leases(self) -> list[Lease]:
        return [lease for executor in self.executors for lease in executor.leases]

    def _slow_calls(self) -> list[Entry]:
        return [call for executor in self.executors for call in executor.slow_calls]
