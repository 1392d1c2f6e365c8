"""What the private PostgreSQL and Redis have in common: an address, a log, and a start that waits until ready."""

import os
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import IO

from waypost.local import SetupError
from waypost.local.home import Address, Home
from waypost.local.process import POLL_SECONDS, Process

LOG_LIMIT_BYTES = 10_000_000


class Server(Process):
    start_seconds = 600.0  # Recovery after a crash can be long.
    retry_seconds = 10.0

    def __init__(self, home: Home, name: str) -> None:
        super().__init__(home, name)
        self.cancelled: Callable[[], bool] = lambda: False  # Asked while waiting for a start.

    @cached_property
    def address(self) -> Address:
        """Chosen once: running processes hold on to it, so a restart must come back at the same port."""
        return self.home.reserve_address(self.name)

    @property
    def log_path(self) -> Path:
        return self.home.folder("logs") / f"{self.name}.log"

    def launch(self, log: IO[bytes]) -> None:
        raise NotImplementedError

    def answers(self) -> bool:
        raise NotImplementedError

    def start(self) -> None:
        """Returns once the server answers. It tries for a while, as a killed server's children take time to go."""
        if self.running:
            return
        give_up = time.monotonic() + self.retry_seconds
        while not self._start_once():
            if time.monotonic() > give_up or self.cancelled():
                raise SetupError(f"{self.title} did not start: {self._last_words()} (see {self.log_path})")
            time.sleep(0.5)

    def _start_once(self) -> bool:
        if self.log_path.exists() and self.log_path.stat().st_size > LOG_LIMIT_BYTES:
            self.log_path.replace(self.log_path.with_suffix(".log.1"))
        with self.log_path.open("ab") as log:
            self.launch(log)
        deadline = time.monotonic() + self.start_seconds
        while self.running and time.monotonic() < deadline and not self.cancelled():
            if self.answers():
                return True
            time.sleep(POLL_SECONDS)
        self.stop()
        return False

    def _last_words(self) -> str:
        lines = self.log_path.read_text(errors="replace").strip().splitlines()[-6:] or ["it logged nothing"]
        return next((line for line in reversed(lines) if "FATAL" in line or "PANIC" in line), lines[-1])


def server_environment() -> dict[str, str]:
    """Without the user's secrets, PG* variables or locale, any of which could change how a server starts."""
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return {**kept, "LC_ALL": "C"}
