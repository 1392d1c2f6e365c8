"""Finds the line of the user's code that a block should name."""

import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import FrameType
from typing import Any

OURS = __file__.removesuffix("runs/blame.py")
LIBRARIES = ("<frozen", *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")))

_thread = threading.local()


def is_ours(file: str) -> bool:
    return file.startswith(OURS) and not file.startswith(f"{OURS}examples/")


def is_users(file: str, agent: Callable[..., object]) -> bool:
    """The agent may itself be installed as a library."""
    return _is_users(file, getattr(sys.modules.get(agent.__module__), "__file__", None) or "<")


@lru_cache(maxsize=4096)
def _is_users(file: str, agents_file: str) -> bool:
    is_beside = os.path.dirname(file) == os.path.dirname(agents_file)
    return not is_ours(file) and (not file.startswith(LIBRARIES) or is_beside)


def raised_at(error: BaseException, agent: Callable[..., object]) -> str:
    return _first_of_users(reversed(list(traceback.walk_tb(error.__traceback__))), agent)


def called_at(agent: Callable[..., object]) -> str:
    return _first_of_users(traceback.walk_stack(sys._getframe()), agent) or getattr(_thread, "line", "")


def waiting_at(coroutine: Any, agent: Callable[..., object]) -> str:
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append((frame, frame.f_lineno))
        coroutine = coroutine.cr_await
    return _first_of_users(reversed(frames), agent)


def with_this_line(function: Callable[..., Any], agent: Callable[..., object]) -> Callable[..., Any]:
    """For another thread, which may run no line of the user's, as in Thread(target=send_mail)."""
    line = called_at(agent)

    def call(*arguments: Any) -> Any:
        _thread.line = line
        try:
            return function(*arguments)
        finally:
            _thread.line = ""

    return call


def _first_of_users(frames: Iterable[tuple[FrameType, int]], agent: Callable[..., object]) -> str:
    """As " at FILE, line N,", or nothing."""
    lines = ((frame.f_code.co_filename, line) for frame, line in frames)
    return next((f" at {file}, line {line}," for file, line in lines if is_users(file, agent) and file[0] != "<"), "")
