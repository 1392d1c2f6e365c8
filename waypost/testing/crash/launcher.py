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
from waypost.runs.worker.activity import Entry
from waypost.testing.crash.windows import Window
from waypost.testing.crash.worker import Assignment


class Launcher:
    """A run starts in one fork server and is taken over from the other, where sets of strings have another order."""

    def __init__(self, agent: AgentDefinition, folder: Path) -> None:
        self.module = agent.function.__module__
        self.log = folder / "workers.log"
        self._fork_servers = [self._start_fork_server(hash_seed) for hash_seed in (1, 2)]
        self._pipe: Any = None

    def start(self, trace: Path, window: Window | None, *, taking_over: bool) -> None:
        self._pipe = self._fork_servers[taking_over][1]
        file = getattr(sys.modules.get(self.module), "__file__", "") or ""
        self._send(Assignment(self.module, file, str(trace), window, dict(os.environ)))

    def look(self) -> tuple[bool, bool, list[Entry]]:
        """Whether the worker lives, whether it got as far as taking work, and what its threads are doing."""
        return self._ask("look")

    def kill(self) -> list[Entry]:
        """Returns what it was doing."""
        entries = self._ask("kill") if self._pipe else []
        self._pipe = None
        return entries

    def preload(self, modules: list[str]) -> None:
        for _, pipe in self._fork_servers:
            pipe.send(modules)

    def close(self) -> None:
        for _, pipe in self._fork_servers:
            pipe.close()
        for process, _ in self._fork_servers:
            process.wait()

    def failed_to_start(self) -> NoReturn:
        last_words = self.log.read_text(errors="replace").strip().splitlines()[-1:] or ["it printed nothing"]
        raise Refused(f"A worker for the crash test could not start: {last_words[0]}")

    def _send(self, message: Any) -> None:
        try:
            self._pipe.send(message)
        except OSError:
            self.failed_to_start()

    def _ask(self, question: str) -> Any:
        self._send(question)
        try:
            return self._pipe.recv()
        except (EOFError, OSError):
            self.failed_to_start()

    def _start_fork_server(self, hash_seed: int) -> tuple[subprocess.Popen[bytes], Any]:
        ours, theirs = Pipe()
        path = os.pathsep.join(sys.path)
        with theirs, self.log.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "waypost.testing.crash.fork_server", str(theirs.fileno())],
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
    own = {
        "DATABASES": settings.DATABASES | {"default": connection.settings_dict},
        "REDIS_URL": "",
        "WAYPOST_REDIS_URL": "",
    }
    pickled = {}
    given: Any = settings
    for name in filter(given.is_overridden, filter(str.isupper, dir(settings))):
        with suppress(Exception):  # An empty SECRET_KEY raises, and a worker needs none.
            pickled[name] = pickle.dumps(own[name] if name in own else getattr(settings, name))
    return pickled
