"""Which processes belong to which call, so that a cancel ends those and no others.

A call has the programs that it started, and their descendants. One whose parent has exited is known by a variable that
it inherited.
"""

import os
import secrets
import subprocess
import threading
from collections.abc import Callable, Mapping
from concurrent import futures
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any

import psutil
from wrapt import wrap_function_wrapper

from waypost.runs import context

VARIABLE = "STARTED_BY_WAYPOST_CALL"
# `env` is the eleventh parameter of Popen.
BEFORE_ENV = 10
KEPT_UNCHECKED = 100

Wrapped = Callable[..., Any]

# The process below which orphans stay: an executor's reaper, or else this one.
ancestor: int | None = None


class Programs:
    def __init__(self) -> None:
        self.mark = secrets.token_hex(8)
        self._known: set[psutil.Process] = set()
        self._lock = threading.Lock()

    def add(self, pid: int) -> None:
        with self._lock, suppress(psutil.Error):
            if len(self._known) >= KEPT_UNCHECKED:
                self._known = set(filter(_is_at_work, self._known))
            self._known.add(psutil.Process(pid))

    def at_work(self) -> list[psutil.Process]:
        """Parents first, or a shell would see its command end and start the next."""
        below = psutil.Process(ancestor).children(recursive=True)
        with self._lock:
            found = {one.pid: one for one in self._known if _is_at_work(one)}
            for process in below:
                with suppress(psutil.Error):
                    if process.ppid() in found or process.environ().get(VARIABLE) == self.mark:
                        found.setdefault(process.pid, process)
            self._known = set(filter(_is_at_work, found.values()))
            order = {process.pid: place for place, process in enumerate(below)}
            return sorted(self._known, key=lambda process: order.get(process.pid, -1))

    def signal(self, number: int) -> bool:
        """Returns whether any was at work."""
        for process in (found := self.at_work()):
            send(process, number)
        return bool(found)


def send(process: psutil.Process, number: int) -> None:
    """psutil makes sure that the id has not passed to another process."""
    with suppress(psutil.Error):
        process.send_signal(number)


def _is_at_work(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@cache
def install() -> None:
    wrap_function_wrapper(subprocess, "Popen.__init__", _popen)
    os.system = _in_place_of(os.system)
    for name in ("fork", "forkpty", "posix_spawn", "posix_spawnp"):
        wrap_function_wrapper(os, name, _by_pid)
    wrap_function_wrapper("multiprocessing.process", "BaseProcess.start", _start_process)
    wrap_function_wrapper(futures.ProcessPoolExecutor, "__init__", _make_pool)
    wrap_function_wrapper(futures.ProcessPoolExecutor, "submit", _submit)


def _call() -> context.InCall | None:
    place = context.place()
    return place if isinstance(place, context.InCall) and place.session and not context.is_unchecked() else None


def _before_start() -> Programs | None:
    if (place := _call()) is None:
        return None
    if place.stopping:
        place.stopping.vet_program()
    return place.memo.setdefault(context.PROGRAMS, Programs())


def _popen(wrapped: Wrapped, popen: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    if (programs := _before_start()) is None:
        return wrapped(*args, **kwargs)
    if len(args) <= BEFORE_ENV:
        given = kwargs.get("env")
        kwargs = {**kwargs, "env": {**(os.environ if given is None else given), VARIABLE: programs.mark}}
    wrapped(*args, **kwargs)
    programs.add(popen.pid)


def _in_place_of(real: Wrapped) -> Wrapped:
    """The real `os.system` never tells its shell's id. This is a plain function, so that a pool can pickle it."""

    def system(command: Any) -> int:
        if _call() is None:
            return real(command)
        code = subprocess.call(os.fspath(command), shell=True, close_fds=False)
        return code << 8 if code >= 0 else -code

    system.__module__, system.__qualname__ = "os", "system"
    return system


def _by_pid(wrapped: Wrapped, _: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    programs = _before_start()
    result = wrapped(*args, **kwargs)
    if programs and (pid := result[0] if isinstance(result, tuple) else result):
        programs.add(pid)
    elif programs:
        os.environ[VARIABLE] = programs.mark
    return result


def _start_process(wrapped: Wrapped, process: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    programs = _before_start()
    wrapped(*args, **kwargs)
    if programs:
        programs.add(process.pid)


def _make_pool(wrapped: Wrapped, pool: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    wrapped(*args, **kwargs)
    pool.waypost_programs = _before_start()


def _submit(wrapped: Wrapped, pool: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """A pool starts its processes when it gets work. Unless this call made it, they serve others too."""
    place, makers = _call(), getattr(pool, "waypost_programs", None)
    is_shared = place and (makers is None or makers is not place.memo.get(context.PROGRAMS))
    with context.unchecked() if is_shared else nullcontext():
        return wrapped(*args, **kwargs)
