"""Keeps child processes running until a signal asks for the end."""

import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Self

import psycopg

from waypost.local import SetupError
from waypost.local.process import Process

TICK_SECONDS = 0.1
FIRST_DELAY_SECONDS = 0.25
LONGEST_DELAY_SECONDS = 30.0
HEALTHY_AFTER_SECONDS = 10.0


class StopSignals:
    """Counts requests to stop. It raises nothing, so no child is ever left half started."""

    def __init__(self) -> None:
        self.count = 0
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # A closed terminal stops us, except under nohup.
            numbers.append(signal.SIGHUP)
        self._previous = {number: signal.signal(number, self._count) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def received(self) -> bool:
        return self.count > 0

    def _count(self, number: int, frame: FrameType | None) -> None:
        # A closing terminal can send SIGHUP twice, which is no reason to cut a step short.
        self.count = max(self.count, 1) if number == signal.SIGHUP else self.count + 1


@dataclass
class Watched:
    """Restarts one process, more slowly each time it dies young."""

    process: Process
    started_at: float = field(default_factory=time.monotonic)
    delay: float = 0
    restart_at: float | None = None

    def tend(self) -> None:
        now = time.monotonic()
        if self.process.running:
            return
        if self.restart_at is None:
            died_young = now - self.started_at < HEALTHY_AFTER_SECONDS
            self.delay = min(max(2 * self.delay if died_young else 0, FIRST_DELAY_SECONDS), LONGEST_DELAY_SECONDS)
            self.restart_at = now + self.delay
            say(f"{self.process.title} {describe_end(self.process)}. Restarting it in {self.delay:g} s.")
        elif now >= self.restart_at:
            try:
                self.process.restart()
            except (SetupError, OSError, psycopg.Error) as error:
                say(str(error))
            self.started_at, self.restart_at = time.monotonic(), None


def describe_end(process: Process) -> str:
    code = process.exit_code or 0
    return f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"


def say(text: str) -> None:
    with suppress(OSError):  # The terminal may be gone, and the children must still be stopped.
        print(text, file=sys.stdout, flush=True)
