"""The ways of hurting the site. Each runs on a thread of its own, beside the work and beside other faults."""

import random
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from benchmarks.chaos.agents import CLIENT_TIMEOUT
from benchmarks.chaos.receiver import DUPLICATE_SECONDS, Held, Receiver
from benchmarks.chaos.site import LEASE_SECONDS, Site, Worker

OUTAGE_SECONDS = 0.5
FULL_SECONDS = 1.5
# Until the receiver has let go of what the dead process sent, so that no fault is aimed at that.
AFTER_KILL_SECONDS = 1
PAST_THE_LEASE_SECONDS = LEASE_SECONDS + 1
LONGEST_WINDOW_SECONDS = 120


@dataclass
class Strike:
    site: Site
    receiver: Receiver
    worker: Worker
    # What the worker has in flight, if anything.
    request: Held | None
    # How many faults of this kind came before.
    number: int
    # The executors that were frozen for long enough to send a duplicate.
    long_frozen: set[int]

    def kill_worker(self) -> None:
        self.worker.kill()
        self.worker.start()
        time.sleep(AFTER_KILL_SECONDS)

    def kill_executor(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._executor().kill()
        time.sleep(AFTER_KILL_SECONDS)

    def freeze_worker(self) -> None:
        self.worker.send(signal.SIGSTOP)
        time.sleep(PAST_THE_LEASE_SECONDS)
        self.worker.send(signal.SIGCONT)

    def freeze_executor(self) -> None:
        with suppress(psutil.NoSuchProcess):
            (executor := self._executor()).suspend()
            time.sleep(PAST_THE_LEASE_SECONDS)
            executor.resume()

    def freeze_in_window(self) -> None:
        """Between a tool's last lease check and its send, until another worker has sent it.

        The executor thaws first, and sends. Its supervisor, which kills it, thaws before or after the answer in turn.
        """
        assert self.request is not None
        what, booked = self.request.what, self.receiver.booked
        self.worker.send(signal.SIGSTOP)
        executors = self.worker.executors()
        self.long_frozen.update(executors)
        self.receiver.gates.remove(what)
        self.request.released.set()
        _wait_until(lambda: booked[what] > 0, LONGEST_WINDOW_SECONDS)
        for executor in executors.values():
            with suppress(psutil.NoSuchProcess):
                executor.resume()
        _wait_until(lambda: booked[what] > 1, 10)
        time.sleep(3 * DUPLICATE_SECONDS if self.number % 2 else 0)
        self.worker.send(signal.SIGCONT)
        # Only this worker knows what happened, so it is spared a kill until it can have said so.
        time.sleep(LEASE_SECONDS)

    def silence_postgres(self) -> None:
        self.worker.postgres.silence(OUTAGE_SECONDS if self.number % 3 else PAST_THE_LEASE_SECONDS)

    def reset_postgres(self) -> None:
        self.worker.postgres.reset(OUTAGE_SECONDS)

    def silence_redis(self) -> None:
        self.worker.redis.silence(2 * OUTAGE_SECONDS)

    def reset_redis(self) -> None:
        self.worker.redis.reset(OUTAGE_SECONDS)

    def silence_receiver(self) -> None:
        self.worker.receiver.silence(CLIENT_TIMEOUT + OUTAGE_SECONDS)

    def reset_receiver(self) -> None:
        self.worker.receiver.reset(OUTAGE_SECONDS)

    def empty_redis(self) -> None:
        self.site.redis.flush()

    def kill_redis(self) -> None:
        self.site.redis.send(signal.SIGKILL)
        self.site.redis.wait(30)
        time.sleep(OUTAGE_SECONDS)
        self.site.redis.restart()

    def restart_postgres(self) -> None:
        self.site.postgres.stop()
        time.sleep(OUTAGE_SECONDS)
        self.site.postgres.start()

    def crash_postgres(self) -> None:
        """An immediate shutdown: no checkpoint, and recovery from the write-ahead log."""
        self.site.postgres.send(signal.SIGQUIT)
        self.site.postgres.wait(60)
        self.site.postgres.restart()

    def fill_database(self) -> None:
        with self.site.disks["database"].full():
            time.sleep(FULL_SECONDS)
        # With no room for its log PostgreSQL panics, and it exits if it cannot recover either.
        postgres = self.site.postgres
        _wait_until(lambda: not postgres.running or postgres.answers(), 120)
        postgres.start()

    def fill_workspaces(self) -> None:
        with self.site.disks["workspaces"].full():
            time.sleep(FULL_SECONDS)

    def _executor(self) -> psutil.Process:
        _wait_until(lambda: bool(self.worker.executors()), 60)
        executors = self.worker.executors()
        if found := executors.get(self.request.pid if self.request else 0) or next(iter(executors.values()), None):
            return found
        raise psutil.NoSuchProcess(0)


class Fault(NamedTuple):
    strike: Callable[[Strike], None]
    per_cent: int
    # One fault at a time hits each target. With none, it is the worker.
    target: str = ""
    # The kind of request that must be in flight, if it matters.
    during: str = ""
    disk: str = ""

    @property
    def name(self) -> str:
        return self.strike.__name__


FAULTS = [
    Fault(Strike.kill_worker, 3),
    Fault(Strike.kill_executor, 2),
    Fault(Strike.freeze_worker, 4),
    Fault(Strike.freeze_executor, 2),
    Fault(Strike.freeze_in_window, 1, during="gate"),
    Fault(Strike.silence_postgres, 9),
    Fault(Strike.reset_postgres, 12),
    Fault(Strike.silence_redis, 9),
    Fault(Strike.reset_redis, 9),
    Fault(Strike.silence_receiver, 8),
    Fault(Strike.reset_receiver, 17),
    Fault(Strike.empty_redis, 6, "redis"),
    Fault(Strike.kill_redis, 5, "redis"),
    Fault(Strike.restart_postgres, 2, "postgres"),
    Fault(Strike.crash_postgres, 2, "postgres"),
    Fault(Strike.fill_database, 4, "postgres", disk="database"),
    Fault(Strike.fill_workspaces, 5, "workspaces", during="workspace", disk="workspaces"),
]


def sequence(kinds: list[Fault], count: int, chance: random.Random) -> list[Fault]:
    """By their shares. A short run has as many kinds as it can."""
    places = [(number / fault.per_cent, fault) for fault in kinds for number in range(count)]
    return chance.sample([fault for _, fault in sorted(places, key=lambda place: place[0])[:count]], count)


def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    give_up = time.monotonic() + seconds
    while not condition() and time.monotonic() < give_up:
        time.sleep(0.02)
