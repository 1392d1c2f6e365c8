"""Ends the programs that an executor's calls started when it dies, so that none of them runs beside the retry.

The reaper is a small process between a supervisor and its executor. On Linux it inherits every orphan below it, even
one in a session of its own. Whichever of the three processes dies, those that are left end the executor's whole tree.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from waypost.runs import programs
from waypost.runs.programs import send

PR_SET_CHILD_SUBREAPER = 36
# The executor's exit code once it has handed back all its runs. A call that exits with 0 is a crash like any other.
DRAINED = 75
# As in a shell, the reaper's exit code for an executor that a signal ended is this plus the signal.
SIGNALLED = 128
# For an executor to end its own tree. A call that holds the GIL keeps it from that.
GRACE_SECONDS = 0.2


def fork_executor(supervisor_pipe: int) -> None:
    """Returns only in the executor. The calling process stays behind as its reaper."""
    adopt_orphans()
    reaper_pipe, held_by_reaper = os.pipe()
    if pid := os.fork():
        os._exit(_reap(psutil.Process(pid), supervisor_pipe, held_by_reaper))
    os.close(held_by_reaper)
    programs.ancestor = os.getppid()
    programs.install()  # Before an agent's module can import `os.system` by name.
    _when_closed(reaper_pipe, _end_own_tree)


def adopt_orphans() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_descendants(root: psutil.Process) -> None:
    for process in _stop_descendants(root):
        send(process, signal.SIGKILL)


def end_tree(root: psutil.Process) -> None:
    """The root is stopped first, or a call could see its program end and record that as its result."""
    send(root, signal.SIGSTOP)
    end_descendants(root)
    send(root, signal.SIGKILL)


def _stop_descendants(root: psutil.Process) -> list[psutil.Process]:
    """So that none can start another or be orphaned out of sight. Returns them, the youngest generation first."""
    found: list[psutil.Process] = []
    with suppress(psutil.Error):
        while fresh := [process for process in root.children(recursive=True) if process not in found]:
            found += fresh
            for process in fresh:
                send(process, signal.SIGSTOP)
    return found[::-1]


def _reap(executor: psutil.Process, supervisor_pipe: int, held_for_executor: int) -> int:
    def end_executor() -> None:
        """Without the supervisor nothing enforces timeouts. This process may be next, so the executor is told first."""
        os.close(held_for_executor)
        time.sleep(GRACE_SECONDS)
        end_tree(executor)

    # Out of reach of a signal to the worker's process group.
    os.setsid()
    signal.signal(signal.SIGTERM, lambda number, _: send(executor, number))
    _when_closed(supervisor_pipe, end_executor)
    pid = status = 0
    while pid != executor.pid:
        pid, status = os.wait()
    if (code := os.waitstatus_to_exitcode(status)) == DRAINED:
        return 0
    end_descendants(psutil.Process())
    return code if code >= 0 else SIGNALLED - code


def _end_own_tree() -> None:
    # Unlike psutil's, these kills do not release the GIL, so no call gets to see its program end.
    for pid in [process.pid for process in _stop_descendants(psutil.Process()) if process.is_running()] + [os.getpid()]:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _when_closed(pipe: int, react: Callable[[], None]) -> None:
    def wait() -> None:
        os.read(pipe, 1)
        react()

    threading.Thread(target=wait, name="parent", daemon=True).start()
