"""Installs the guard, in a process that executes or replays a run and in no other."""

import threading

from waypost.runs.guard import alchemy, database, drivers, machine, network

_lock = threading.Lock()
_missing = [network, database, alchemy, drivers, machine]


def install() -> None:
    from waypost.runs import programs  # Not at the top: psutil would slow every command's start.

    with _lock:
        programs.install()
        while _missing:
            _missing.pop().install()
