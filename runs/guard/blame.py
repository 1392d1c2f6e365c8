"""Finds the line of the user's code that a block should name."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import FrameType

OURS = __file__.removesuffix("runs/guard/blame.py")
LIBRARIES = ("<frozen", *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")))

# For a thread that runs no line of the user's, such as Thread(target=send_mail).
thread_started_at = ContextVar("waypost_thread_started_at", default="")


def is_ours(file: str) -> bool:
    return file.startswith(OURS) and not file.startswith(f"{OURS}examples/")


def is_users(file: str, agent: Callable[..., object]) -> bool:
    """The agent may itself be installed as a library."""
    home = os.path.dirname(getattr(sys.modules.get(agent.__module__), "__file__", None) or "<")
    return not is_ours(file) and (not file.startswith(LIBRARIES) or os.path.dirname(file) == home)


def raised_at(error: BaseException, agent: Callable[..., object]) -> str:
    return _first_of_users(reversed(list(traceback.walk_tb(error.__traceback__))), agent)


def called_at(agent: Callable[..., object]) -> str:
    return _first_of_users(traceback.walk_stack(sys._getframe()), agent) or thread_started_at.get()


def _first_of_users(frames: Iterable[tuple[FrameType, int]], agent: Callable[..., object]) -> str:
    """As " at FILE, line N,", or nothing."""
    lines = ((frame.f_code.co_filename, line) for frame, line in frames)
    return next((f" at {file}, line {line}," for file, line in lines if is_users(file, agent) and file[0] != "<"), "")
