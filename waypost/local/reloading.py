"""`up --reload`: gives the worker and the console the agents' code anew whenever it changes.

The files are found by reading import statements, so a module that is broken, or only a step imports, counts too.
"""

import ast
import copy
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import cache_from_source, find_spec
from pathlib import Path

from django.db import Error, connection

from waypost.local.children import Web, Worker
from waypost.local.supervisor import Watched, say
from waypost.runs.blame import LIBRARIES
from waypost.runs.declarations import registry

LOOK_SECONDS = 0.25
# With many files, looking takes no more than this share of the time.
LOOK_SHARE = 0.05
REFUSED = 2

Stamp = tuple[int, int]


def sources() -> dict[Path, Stamp]:
    """The agent modules' packages, and each other module or package that they import, except installed ones."""
    own = {name.partition(".")[0] for name in registry.user_modules()}
    ahead, seen, found = list(own), {"waypost", *sys.stdlib_module_names}, {}
    while ahead:
        if (name := ahead.pop()) in seen:
            continue
        seen.add(name)
        for file in _files(name, even_installed=name in own):
            with suppress(OSError):
                status = file.stat()
                found[file] = status.st_mtime_ns, status.st_size
                ahead += _imports(file, found[file])
    return found


def _files(name: str, *, even_installed: bool) -> Iterator[Path]:
    """Finding a top-level module runs none of its code."""
    with suppress(ImportError, ValueError, OSError):
        spec = find_spec(name)
        places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
        for place in filter(None, places):
            if even_installed or not place.startswith(LIBRARIES):
                inside = (file for file in Path(place).rglob("*.py") if not file.name.startswith("."))
                yield from [Path(place)] if place.endswith(".py") else inside


@lru_cache(maxsize=16_384)
def _imports(file: Path, _: Stamp) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError, RecursionError):
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return [name.partition(".")[0] for name in names]


class Reloader:
    def __init__(self, worker: Worker | None, web: Web) -> None:
        # Those with older code, each finishing its current steps beside the new one.
        self.retiring: list[Worker] = []
        self._worker, self._web = worker, web
        self._watched = Watched(worker) if worker else None
        self._loaded = self._seen = sources()
        self._next_look = 0.0
        self._is_starting = False

    def tend(self) -> None:
        self.retiring = [worker for worker in self.retiring if worker.running]
        if (now := time.monotonic()) >= self._next_look:
            before, self._seen = self._seen, sources()
            self._next_look = now + max(LOOK_SECONDS, (time.monotonic() - now) / LOOK_SHARE)
            if self._seen == before != self._loaded:  # An editor has finished saving.
                self._reload()
            elif self._is_starting and self._worker and self._worker.answers():
                self._is_starting = False
                say("The worker has the new code.")
        if self._worker and self._watched:
            if self._worker.exit_code == REFUSED and self._watched.restart_at is None and _database_answers():
                self._watched, self._is_starting = None, False
                say("The worker refused to start, for the reason above. Runs wait until that is fixed and saved.")
            else:
                self._watched.tend()

    def _reload(self) -> None:
        changed = sorted({file for file, _ in self._seen.items() ^ self._loaded.items()})
        self._loaded = self._seen
        for file in changed:
            # Python would take a second edit within a second, and of the same size, for none.
            with suppress(OSError):
                Path(cache_from_source(str(file))).unlink()
        say(f"{max(changed, key=lambda file: self._seen.get(file, (0, 0)))} has changed. Reloading.")
        self._web.send(signal.SIGHUP)  # gunicorn replaces its workers, and lets their requests finish.
        if worker := self._worker:
            worker.send(worker.stop_signal)
            self.retiring.append(copy.copy(worker))
            worker.start()
            self._watched, self._is_starting = Watched(worker), True


def _database_answers() -> bool:
    """Otherwise the worker's refusal may not be about the code."""
    try:
        connection.ensure_connection()
    except Error:
        return False
    finally:
        connection.close()
    return True
