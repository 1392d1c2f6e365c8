"""Starts and ends a crash test's workers, one at a time."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, NoReturn

from django.conf import settings
from django.db import connection

from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.errors import Refused
from waypost.runs.worker.board import Post
from waypost.runs.worker.child import DATABASE_CONNECTIONS
from waypost.testing.crash.windows import Window
from waypost.testing.crash.worker import Order


class Crew:
    """A run starts in one nursery and is taken over from the other, where sets of strings have another order."""

    def __init__(self, agent: AgentDefinition, folder: Path) -> None:
        self.module = agent.function.__module__
        self.log = folder / "workers.log"
        self._nurseries = [self._start_nursery(hash_seed) for hash_seed in (1, 2)]
        self._line: Any = None

    def start(self, trace: Path, window: Window | None, *, heir: bool) -> None:
        self._line = self._nurseries[heir][1]
        file = getattr(sys.modules.get(self.module), "__file__", "") or ""
        self._send(Order(self.module, file, str(trace), window, dict(os.environ)))

    def look(self) -> tuple[bool, bool, list[Post]]:
        """Whether the worker lives, whether it got as far as taking work, and what its threads are doing."""
        return self._ask("look")

    def kill(self) -> list[Post]:
        """Returns what it was doing."""
        posts = self._ask("kill") if self._line else []
        self._line = None
        return posts

    def preload(self, modules: list[str]) -> None:
        for _, line in self._nurseries:
            line.send(modules)

    def close(self) -> None:
        for _, line in self._nurseries:
            line.close()
        for process, _ in self._nurseries:
            process.wait()

    def failed_to_start(self) -> NoReturn:
        last_words = self.log.read_text(errors="replace").strip().splitlines()[-1:] or ["it printed nothing"]
        raise Refused(f"A worker for the crash test could not start: {last_words[0]}")

    def _send(self, message: Any) -> None:
        try:
            self._line.send(message)
        except OSError:
            self.failed_to_start()

    def _ask(self, question: str) -> Any:
        self._send(question)
        try:
            return self._line.recv()
        except (EOFError, OSError):
            self.failed_to_start()

    def _start_nursery(self, hash_seed: int) -> tuple[subprocess.Popen[bytes], Any]:
        ours, theirs = Pipe()
        path = os.pathsep.join(sys.path)
        with theirs, self.log.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "waypost.testing.crash.nursery", str(theirs.fileno())],
                env=os.environ | {"PYTHONHASHSEED": str(hash_seed), "PYTHONPATH": path},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        ours.send((sys.path, _settings()))
        return process, ours


def _settings() -> dict[str, bytes]:
    """This process's own, so that a worker can reach no database but the scratch one, whatever its environment says."""
    database = dict(connection.settings_dict)
    pool = {"min_size": 1, "max_size": DATABASE_CONNECTIONS, "timeout": 10}
    database |= {"OPTIONS": database["OPTIONS"] | {"pool": pool}, "CONN_MAX_AGE": 0}
    own = {"DATABASES": settings.DATABASES | {"default": database}, "REDIS_URL": ""}
    pickled = {}
    for name in filter(str.isupper, dir(settings)):
        with suppress(Exception):  # An empty SECRET_KEY raises, and a worker needs none.
            pickled[name] = pickle.dumps(own[name] if name in own else getattr(settings, name))
    return pickled
