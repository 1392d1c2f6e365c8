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
from dataclasses import dataclass
from uuid import UUID

from waypost.runs.worker.board import Board, Post
from waypost.runs.worker.recovery import Loss

Lease = tuple[UUID, int]

# A process that is being replaced, its replacement and their supervisor then stay under 30 together.
DATABASE_CONNECTIONS = 12
# A pulse this old means that something holds the GIL, and after the longer time that it will not let go.
SLOW_PULSE_SECONDS = 0.3
FROZEN_SECONDS = 3

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Revocation:
    lease: Lease
    loss: Loss
    keys: tuple[str, ...] = ()
    had_neighbours: bool = False


class Child:
    def __init__(
        self, name: str, concurrency: int, pools: list[str], revoke: Callable[[Revocation], None], *, isolated: bool
    ) -> None:
        self.isolated = isolated
        self.draining = False
        self.started = time.monotonic()
        # What the heartbeat renews. Replaced whole, since another thread reads it.
        self.leases: list[Lease] = []
        self._revoke = revoke
        self._revoked: set[Lease] = set()
        self._reported: set[Lease] = set()
        self._suspended = False
        self._board = Board.create()
        lifeline, self._lifeline = os.pipe()
        command = [sys.executable, "-P", "-m", "waypost.runs.worker", f"--board={self._board.descriptor}"]
        command += [f"--lifeline={lifeline}", f"--owner={name}/{secrets.token_hex(3)}", f"--concurrency={concurrency}"]
        self.process = subprocess.Popen(
            command + [f"--pool={pool}" for pool in pools] + ["--isolated"] * isolated,
            stdin=subprocess.DEVNULL,
            pass_fds=(self._board.descriptor, lifeline),
            env=os.environ | {"WAYPOST_DB_POOL": str(2 if isolated else DATABASE_CONNECTIONS)},
        )
        os.close(lifeline)

    @property
    def is_ready(self) -> bool:
        return self._board.last_pulse() > 0

    def drain(self) -> None:
        """Has it finish its current calls, hand its runs back and exit."""
        if not self.draining:
            self.draining = True
            self.process.terminate()

    def watch(self, *, is_held: Callable[[Lease], bool]) -> bool:
        """Returns whether the process is still there."""
        if self.process.poll() is not None:
            self._account_for_death()
            return False
        self._board.note_look()
        runs, now = self._runs(), time.monotonic()
        self.leases = [] if self._is_suspended() else [lease for lease in runs if lease not in self._revoked]
        late = {lease: posts for lease, posts in runs.items() if any(post.overdue(now) for post in posts)}
        if not late:
            return True
        for lease in late.keys() - self._reported:
            self._reported.add(lease)
            logger.warning("A call of run %s outlived its timeout, so its process is being replaced.", lease[0])
        silence = now - self._board.last_pulse()
        # An overdue write may still send, which is only harmless while nobody else can take its run.
        unsafe = any(post.activity.writes and not is_held(lease) for lease, posts in late.items() for post in posts)
        busy = [
            post
            for lease, posts in runs.items()
            if lease not in self._revoked
            for post in posts
            if _is_busy(post, now, late)
        ]
        if silence > FROZEN_SECONDS or unsafe or not busy:
            self.kill(frozen=silence > SLOW_PULSE_SECONDS)
            return False
        if silence <= SLOW_PULSE_SECONDS:
            self.drain()
            self._release_harmless(late, now)
        return True

    def kill(self, *, frozen: bool = False) -> None:
        self._kill_with_descendants()
        runs, now = self._unrevoked_runs(), time.monotonic()
        for lease, posts in runs.items():
            overdue = tuple(post.activity.key for post in posts if post.overdue(now))
            if frozen and len(runs) > 1:
                # One call stopped the clock for all of them. Run apart, only that one times out.
                self._revoke(Revocation(lease, Loss.FROZEN))
            else:
                self._revoke(Revocation(lease, Loss.TIMED_OUT if overdue else Loss.BYSTANDER, overdue))
        self._close()

    def _kill_with_descendants(self) -> None:
        """A program that a tool started could still send after the tool itself was ended."""
        import psutil

        started = []
        with suppress(psutil.Error):
            self.process.send_signal(signal.SIGSTOP)
            started = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        for process in started:
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()

    def _release_harmless(self, late: dict[Lease, list[Post]], now: float) -> None:
        """A hung step is fenced and cannot act outside, so its run need not wait for the process to end."""
        for lease, posts in late.items():
            if lease not in self._revoked and not any(post.activity.writes for post in posts):
                self._revoked.add(lease)
                self._revoke(Revocation(lease, Loss.TIMED_OUT, tuple(p.activity.key for p in posts if p.overdue(now))))

    def _account_for_death(self) -> None:
        runs = self._unrevoked_runs()
        if self.process.returncode and not (self.draining and not runs):
            logger.error(
                "An executor died (%s) with %d runs in it.", _cause_of_death(self.process.returncode), len(runs)
            )
        for lease, posts in runs.items():
            keys = tuple(post.activity.key for post in posts if post.activity.key)
            self._revoke(Revocation(lease, Loss.PROCESS_DIED, keys, had_neighbours=len(self._runs()) > 1))
        self._close()

    def _runs(self) -> dict[Lease, list[Post]]:
        runs = defaultdict(list)
        for post in self._board.posts():
            runs[post.lease].append(post)
        return runs

    def _unrevoked_runs(self) -> dict[Lease, list[Post]]:
        return {lease: posts for lease, posts in self._runs().items() if lease not in self._revoked}

    def _is_suspended(self) -> bool:
        """A process under SIGSTOP does no work, so it must lose its leases like a dead one."""
        if hasattr(os, "waitid"):
            with suppress(ChildProcessError):
                if change := os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WCONTINUED | os.WNOHANG):
                    self._suspended = change.si_code == os.CLD_STOPPED
        return self._suspended

    def _close(self) -> None:
        self.leases = []
        self._board.close()
        os.close(self._lifeline)


def _is_busy(post: Post, now: float, late: dict[Lease, list[Post]]) -> bool:
    """Whether the thread does work that is worth waiting for. In a late run, that is only another call."""
    return not post.overdue(now) and (post.lease not in late or bool(post.activity.key))


def _cause_of_death(code: int) -> str:
    return f"exit code {code}" if code > 0 else signal.strsignal(-code) or f"signal {-code}"
