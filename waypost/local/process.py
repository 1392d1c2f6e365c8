"""A child process that leaves a record, so that a later start can end it if its parent was killed."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from waypost.local.home import Home

POLL_SECONDS = 0.02


class Process:
    title: str
    stop_signal = signal.SIGTERM
    hurry_signal = signal.SIGKILL
    patience = 10.0  # Seconds from the first signal to the second.

    def __init__(self, home: Home, name: str) -> None:
        self.home = home
        self.name = name
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        raise NotImplementedError

    @property
    def pid(self) -> int:
        if self._child is None:
            raise ProcessLookupError(f"{self.name} has not been started.")
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll() if self._child else None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def spawn(self, command: list[str], **options: Any) -> None:
        # In a session of its own, Ctrl-C reaches only the parent, which then stops its children in order.
        self._child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
        self._record.write_text(f"{self.pid} {identity_of(self.pid)}")

    def send(self, number: signal.Signals) -> None:
        if self._child:
            self._child.send_signal(number)

    def wait(self, seconds: float) -> bool:
        """Whether the process ended in that time."""
        if self._child:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(seconds)
        return not self.running

    def stop(self) -> None:
        for number in (self.stop_signal, self.hurry_signal, signal.SIGKILL):
            self.send(number)
            self.send(signal.SIGCONT)
            if self.wait(self.patience):
                break
        self._record.unlink(missing_ok=True)

    def restart(self) -> None:
        self.stop()
        self.start()

    def stop_orphan(self) -> bool:
        """Ends what an earlier, killed parent left running, and says whether there was a record of one."""
        try:
            number, _, identity = self._record.read_text(errors="replace").partition(" ")
        except FileNotFoundError:
            return False
        if number.isdecimal() and identity:
            for ending in (self.stop_signal, self.hurry_signal, signal.SIGKILL):
                self._end(int(number), identity, ending)
        self._record.unlink()
        return True

    def _end(self, pid: int, identity: str, ending: signal.Signals) -> None:
        if identity_of(pid) != identity:
            return
        with suppress(ProcessLookupError):
            os.kill(pid, ending)
            os.kill(pid, signal.SIGCONT)
        deadline = time.monotonic() + self.patience
        while identity_of(pid) == identity and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    @property
    def _record(self) -> Path:
        return self.home.folder("pids") / self.name


def identity_of(pid: int) -> str | None:
    """Tells a live process from every other that had, or will have, its id. None if it has ended."""
    try:
        if sys.platform == "linux":
            # psutil's creation time moves when the clock is set; ticks since boot do not.
            state, *fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
            return None if state in "ZX" else f"{_boot_id()}:{fields[18]}"
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    except (OSError, ValueError, psutil.Error):
        return None


def _boot_id() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""
