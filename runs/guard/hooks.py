"""Installs the guard, in a process that executes or replays a run and in no other."""

import threading

from waypost.runs import programs
from waypost.runs.guard import database, machine, network

_lock = threading.Lock()
_missing = [network, database, machine, programs]


def install() -> None:
    with _lock:
        while _missing:
            _missing.pop().install()
