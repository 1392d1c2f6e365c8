"""What the stack of a task tells."""

import ast
import functools
import linecache
import sys
from collections.abc import Callable, Collection, Iterator, Set
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

from waypost.runs import blame

USER = ""
# These sleep, or set a timeout, because their caller has asked for that.
RELAYS = ("anyio", "async_timeout", "backoff", "contextlib", "stamina", "tenacity")
# Of whoever started the current task.
task_origin = ContextVar("waypost_task_origin", default=USER)


def _frames() -> Iterator[FrameType]:
    """From the caller of this package up to the start of the task, or of the loop if no task is running."""
    frame: FrameType | None = sys._getframe(2)
    while frame and _module(frame).startswith(("waypost.runs.engine.coroutines.", "waypost.runs.awaiting")):
        frame = frame.f_back
    while frame:
        yield frame
        if _module(frame).startswith("waypost.runs.engine.coroutines."):
            return
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


class Origin(NamedTuple):
    # `USER`, or a library's name.
    who: str = USER
    # The functions of asyncio's that it has called.
    through: Set[str] = frozenset()
    # The library that asks on its behalf.
    relay: str = ""
    # As " at FILE, line N,".
    line: str = ""


def origin(agent: Callable[..., object], relays: Collection[str] = ()) -> Origin:
    """Who is asking asyncio for something."""
    through, relay = set[str](), ""
    for frame in _frames():
        if frame.f_code.co_name == "shutdown_default_executor":
            break
        package, file = _module(frame).partition(".")[0], frame.f_code.co_filename
        if package == "asyncio":
            through.add(frame.f_code.co_name)
        elif package in relays:
            relay = relay or package
        elif _module(frame).startswith("waypost.runs.engine.coroutines."):
            return Origin("asyncio" if "run_forever" in through else task_origin.get(), through, relay)
        elif package == agent.__module__.partition(".")[0] != "waypost" or blame.is_users(file, agent):
            return Origin(USER, through, relay, f" at {file}, line {frame.f_lineno},")
        else:
            return Origin(package, through)
    return Origin("asyncio", through)


def would_clean_up() -> bool:
    """Whether an exception from here would run a `finally` or leave a `with` on its way out of the task."""
    frames = [frame for frame in _frames() if not _module(frame).startswith("waypost.runs.engine.coroutines.")]
    return any(
        (spans := _guarded_lines(frame.f_code.co_filename)) is None or any(frame.f_lineno in span for span in spans)
        for frame in frames
    )


@functools.cache
def _guarded_lines(file: str) -> list[range] | None:
    try:
        module = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return None
    guards = (node for node in ast.walk(module) if isinstance(node, ast.With | ast.AsyncWith | ast.Try | ast.TryStar))
    return [range(one.lineno, (one.end_lineno or 0) + 1) for one in guards if _runs_on(one)] if module.body else None


def _runs_on(node: ast.With | ast.AsyncWith | ast.Try | ast.TryStar) -> bool:
    if isinstance(node, ast.With | ast.AsyncWith) or node.finalbody:
        return True
    caught = (ast.unparse(handler.type) if handler.type else "BaseException" for handler in node.handlers)
    return any("BaseException" in names or "CancelledError" in names for names in caught)
