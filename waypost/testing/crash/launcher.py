"""Starts and ends a crash test's workers, one at a time."""

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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

# The last test's launcher. Its fork servers hold none of the user's code, and starting others takes seconds.
_idle: list["Launcher"] = []


@contextmanager
def launcher_for(agent: AgentDefinition) -> Iterator["Launcher"]:
    module, own_settings = agent.function.__module__, _settings()
    environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    # Each test has a database of its own, which a worker learns from its assignment.
    alike = own_settings | {"DATABASES": repr(connection.settings_dict | {"NAME": ""})}
    surroundings = (module, alike, environment, list(sys.path), os.getcwd())
    if _idle and not _idle[0].can_serve(surroundings):
        _close_idle()
    launcher = _idle.pop() if _idle else Launcher(module, own_settings, surroundings)
    try:
        yield launcher
    except BaseException:
        launcher.close()
        raise
    _idle.append(launcher)


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.pop().close(at_once=True)


class Launcher:
    """A run starts in one fork server and is taken over from the other, where sets of strings have another order."""

    def __init__(self, module: str, own_settings: dict[str, bytes], surroundings: object) -> None:
        self.module = module
        self._surroundings = surroundings
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115 - it lasts until `close`
        self._fork_servers = [self._start_fork_server(hash_seed, own_settings) for hash_seed in (1, 2)]
        self._pipe: Any = None

    def can_serve(self, surroundings: object) -> bool:
        return surroundings == self._surroundings and all(process.poll() is None for process, _ in self._fork_servers)

    def start(self, trace: Path, window: Window | None, *, taking_over: bool) -> None:
        self._pipe = self._fork_servers[taking_over][1]
        file = getattr(sys.modules.get(self.module), "__file__", "") or ""
        database = connection.settings_dict["NAME"]
        self._send(Assignment(self.module, file, database, str(trace), window, dict(os.environ)))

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

    def close(self, *, at_once: bool = False) -> None:
        for process, pipe in self._fork_servers:
            pipe.close()
            if at_once:  # It has no worker to end, and a fork of this process may by now hold its pipe open.
                process.kill()
        for process, _ in self._fork_servers:
            process.wait()
        self._log.close()

    def failed_to_start(self) -> NoReturn:
        self._log.seek(0)
        last_words = self._log.read().strip().splitlines()[-1:] or ["it printed nothing"]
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

    def _start_fork_server(self, hash_seed: int, own_settings: dict[str, bytes]) -> tuple[subprocess.Popen[bytes], Any]:
        ours, theirs = Pipe()
        path = os.pathsep.join(sys.path)
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "waypost.testing.crash.fork_server", str(theirs.fileno())],
                env=os.environ | {"PYTHONHASHSEED": str(hash_seed), "PYTHONPATH": path},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        ours.send((sys.path, own_settings))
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
