"""Workers tell the benchmark when they pass a point, through a pipe, so that measuring costs the database nothing."""

import os
import secrets
import select
import time
from functools import cache
from pathlib import Path

VARIABLE = "BENCHMARK_MARKS"
PATIENCE_SECONDS = 300


def mark(tag: str, point: str) -> None:
    """The monotonic clock is the same in every process of one machine."""
    os.write(_pipe(), f"{tag} {point} {time.monotonic()}\n".encode())


def work(tag: str, number: int, size: int) -> str:
    """The body of every step."""
    if number == 0:
        mark(tag, "first")
    return secrets.token_urlsafe(size)[:size] if size else ""


@cache
def _pipe() -> int:
    return os.open(os.environ[VARIABLE], os.O_WRONLY)


class Marks:
    def __init__(self, path: Path) -> None:
        self.path = path
        os.mkfifo(path)
        # Open for writing too, so that it never reads as ended.
        self._pipe = os.open(path, os.O_RDWR)
        self._rest = ""
        self._seen: dict[tuple[str, str], float] = {}

    def take(self, tag: str, point: str) -> float:
        """Waits until that point is passed, and returns when it was."""
        give_up = time.monotonic() + PATIENCE_SECONDS
        while (tag, point) not in self._seen:
            if not select.select([self._pipe], [], [], max(give_up - time.monotonic(), 0))[0]:
                raise TimeoutError(f"{tag} did not reach {point!r} within {PATIENCE_SECONDS} s.")
            *lines, self._rest = (self._rest + os.read(self._pipe, 65536).decode()).split("\n")
            for who, where, when in map(str.split, lines):
                self._seen[who, where] = float(when)
        return self._seen.pop((tag, point))

    def close(self) -> None:
        os.close(self._pipe)
