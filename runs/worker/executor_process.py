"""One executor process as its supervisor sees it, and the enforcement of its calls' timeouts.

A thread cannot be killed, so a call that outlives its timeout costs the process. The other runs in it finish their
current calls and move to a new one first.
"""

import logging
import os
import secrets
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from uuid import UUID

import psutil

from waypost.runs import programs
from waypost.runs.worker import reaper
from waypost.runs.worker.activity import ActivityTable, Entry
from waypost.runs.worker.recovery import Loss

Lease = tuple[UUID, int]

# A pulse this old means that something holds the GIL, and after the longer time that it will not let go.
SLOW_PULSE_SECONDS = 0.3
FROZEN_SECONDS = 3
# A call is reported as under way from this age, so a faster one costs no write.
SLOW_CALL_SECONDS = 0.5
# A call that is killed this long after its deadline, as when a frozen worker thaws, may have sent unexpectedly.
LATE_KILL_SECONDS = 0.25

logger = logging.getLogger(__name__)


class ExecutorProcess:
    def __init__(
        self,
        name: str,
        concurrency: int,
        pools: list[str],
        revoke: Callable[..., None],
        doubt: Callable[[Entry, float], None],
        *,
        isolated: bool,
    ) -> None:
        self.isolated = isolated
        self.draining = False
        self.started = time.monotonic()
        # What the heartbeat renews. Replaced whole, since another thread reads it.
        self.leases: list[Lease] = []
        self.slow_calls: list[Entry] = []
        self._revoke, self._doubt = revoke, doubt
        self._revoked: set[Lease] = set()
        self._reported: set[Lease] = set()
        self._executor: psutil.Process | None = None
        self._table = ActivityTable.create()
        pipe, self._pipe = os.pipe()
        command = [sys.executable, "-P", "-m", "waypost.runs.worker", f"--table={self._table.descriptor}"]
        command += [f"--supervisor-pipe={pipe}", f"--owner={name}/{secrets.token_hex(3)}"]
        command += [f"--concurrency={concurrency}"]
        self._reaper = psutil.Popen(
            command + [f"--pool={pool}" for pool in pools] + ["--isolated"] * isolated,
            stdin=subprocess.DEVNULL,
            pass_fds=(self._table.descriptor, pipe),
        )
        os.close(pipe)

    @property
    def is_ready(self) -> bool:
        return self._table.last_pulse() > 0

    def drain(self) -> None:
        """Has it finish its current calls, hand its runs back and exit."""
        if not self.draining:
            self.draining = True
            programs.send(self._reaper, signal.SIGTERM)

    def watch(self, *, is_held: Callable[[Lease], bool]) -> bool:
        """Returns whether the process is still there."""
        if self._reaper.poll() is not None:
            self._account_for_death()
            return False
        if self._executor is None:
            if not self.is_ready:
                return True
            with suppress(psutil.Error):
                self._executor = {child.pid: child for child in self._reaper.children()}.get(self._table.pid())
        self._table.mark_watched()
        runs, now = self._runs(), time.monotonic()
        self.leases = [] if self._is_suspended() else [lease for lease in runs if lease not in self._revoked]
        calls = (entry for lease in self.leases for entry in runs[lease] if entry.activity.key)
        self.slow_calls = [entry for entry in calls if entry.since < now - SLOW_CALL_SECONDS]
        late = {lease: entries for lease, entries in runs.items() if any(entry.overdue(now) for entry in entries)}
        if not late:
            return True
        for lease in late.keys() - self._reported:
            self._reported.add(lease)
            logger.warning("A call of run %s outlived its timeout, so its process is being replaced.", lease[0])
        silence = now - self._table.last_pulse()
        # An overdue write may still send, which is only harmless while nobody else can take its run.
        unsafe = any(
            entry.activity.writes and not is_held(lease) for lease, entries in late.items() for entry in entries
        )
        busy = [
            entry
            for lease, entries in runs.items()
            if lease not in self._revoked
            for entry in entries
            if _is_busy(entry, now, late)
        ]
        if silence > FROZEN_SECONDS or unsafe or not busy:
            self.kill(frozen=silence > SLOW_PULSE_SECONDS)
            return False
        if silence <= SLOW_PULSE_SECONDS:
            self.drain()
            self._release_harmless(late, now)
        return True

    def kill(self, *, frozen: bool = False) -> None:
        self._end_processes()
        runs, now = self._unrevoked_runs(), time.monotonic()
        for lease, entries in runs.items():
            overdue = tuple(entry.activity.key for entry in entries if entry.overdue(now))
            if frozen and len(runs) > 1:
                # One call stopped the clock for all of them. Run apart, only that one times out.
                self._revoke(*lease, Loss.FROZEN)
            else:
                self._revoke(*lease, Loss.TIMED_OUT if overdue else Loss.BYSTANDER, keys=overdue)
        self._close()

    def _end_processes(self) -> None:
        """Before any run is given up, since a program that a tool started could still send."""
        began = time.monotonic()
        if self._executor:
            reaper.end_tree(self._executor)
        if self._reaper.poll() is None:
            reaper.end_descendants(self._reaper)
            programs.send(self._reaper, signal.SIGKILL)
            self._reaper.wait()
        killed = time.monotonic()
        for entry in self._table.entries():
            if entry.activity.key and entry.overdue(began - LATE_KILL_SECONDS):
                self._doubt(entry, killed)

    def _release_harmless(self, late: dict[Lease, list[Entry]], now: float) -> None:
        """A hung step is fenced and cannot act outside, so its run need not wait for the process to end."""
        for lease, entries in late.items():
            if lease not in self._revoked and not any(entry.activity.writes for entry in entries):
                self._revoked.add(lease)
                self._revoke(*lease, Loss.TIMED_OUT, keys=[one.activity.key for one in entries if one.overdue(now)])

    def _account_for_death(self) -> None:
        self._end_processes()
        runs = self._unrevoked_runs()
        if self._reaper.returncode and not (self.draining and not runs):
            logger.error(
                "An executor died (%s) with %d runs in it.", _cause_of_death(self._reaper.returncode), len(runs)
            )
        for lease, entries in runs.items():
            keys = tuple(entry.activity.key for entry in entries if entry.activity.key)
            self._revoke(*lease, Loss.PROCESS_DIED, keys=keys, had_neighbours=len(self._runs()) > 1)
        self._close()

    def _runs(self) -> dict[Lease, list[Entry]]:
        runs = defaultdict(list)
        for entry in self._table.entries():
            runs[entry.lease].append(entry)
        return runs

    def _unrevoked_runs(self) -> dict[Lease, list[Entry]]:
        return {lease: entries for lease, entries in self._runs().items() if lease not in self._revoked}

    def _is_suspended(self) -> bool:
        """A process under SIGSTOP does no work, so it must lose its leases like a dead one."""
        with suppress(psutil.Error):
            if self._executor:
                return self._executor.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
        return False

    def _close(self) -> None:
        self.leases, self.slow_calls = [], []
        self._table.close()
        os.close(self._pipe)


def _is_busy(entry: Entry, now: float, late: dict[Lease, list[Entry]]) -> bool:
    """Whether the thread does work that is worth waiting for. In a late run, that is only another call."""
    return not entry.overdue(now) and (entry.lease not in late or bool(entry.activity.key))


def _cause_of_death(code: int) -> str:
    number = -code if code < 0 else code - reaper.SIGNALLED
    return f"exit code {code}" if number not in signal.valid_signals() else str(signal.strsignal(number))
