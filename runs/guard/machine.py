"""Hooks on files, programs and threads."""

import contextvars
import os
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent import futures
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from wrapt import wrap_function_wrapper

from waypost.runs import blame, context
from waypost.runs.guard import writes
from waypost.runs.guard.writes import Kind

FILE_EVENTS = ("os.remove", "os.rename", "os.rmdir", "os.truncate", "os.link", "os.symlink")
PROGRAM_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty")
EVENTS = (
    {"open": "writes a file"}
    | dict.fromkeys(FILE_EVENTS, "changes a file")
    | dict.fromkeys(PROGRAM_EVENTS, "starts a program")
)

Wrapped = Callable[..., Any]


def install() -> None:
    sys.addaudithook(_audit)
    # A copy of this process must not write the journal through the connections that it inherits.
    os.register_at_fork(after_in_child=context.leave)
    wrap_function_wrapper("multiprocessing.process", "BaseProcess.start", _start_process)
    wrap_function_wrapper(threading, "Thread.start", _start_thread)
    wrap_function_wrapper(futures, "ThreadPoolExecutor.submit", _submit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in EVENTS and (event != "open" or _opens_to_write(*arguments)):
        writes.see(Kind.LOCAL, EVENTS[event])
        if event in PROGRAM_EVENTS:
            _note_work_started()
        else:
            _note_written()
    elif event == "os.mkdir":
        _note_written()
    elif event == "os.chdir":
        _refuse_to_enter_workspace(*arguments)


def _turn() -> Any:
    return place.workspace if isinstance(place := context.place(), context.InCall) else None


def _note_written() -> None:
    if turn := _turn():
        turn.has_written = True


def _refuse_to_enter_workspace(target: Any) -> None:
    """Another run's call would then read and write in this one's folder."""
    if not (turn := _turn()) or context.is_unchecked() or isinstance(target, int):
        return
    if Path(os.fsdecode(target)).resolve().is_relative_to(turn.path):
        with context.unchecked():
            line = blame.called_at(context.session().agent.function)
        writes.refuse(
            f"The code{line} changes the working directory, which all the runs of a worker share. "
            "Use workspace() / name, and give programs cwd=workspace()"
        )


def _note_work_started() -> None:
    if isinstance(place := context.place(), context.InCall) and place.workspace:
        place.workspace.note_work_started(place)


def _opens_to_write(path: Any, _: object, flags: int) -> bool:
    return (
        bool(flags & (os.O_WRONLY | os.O_RDWR))
        and not isinstance(path, int)
        and not os.fsdecode(path).startswith(("/dev/null", "/dev/std", "/dev/tty"))
    )


def _start_process(wrapped: Wrapped, _: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    writes.see(Kind.LOCAL, "starts a program")
    _note_work_started()
    return wrapped(*args, **kwargs)


def _start_thread(wrapped: Wrapped, thread: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """A thread belongs to the place that starts it. A library's may serve others afterwards, so it is then let go."""
    if context.session() is None:
        return wrapped(*args, **kwargs)
    is_users = _is_called_by_user()
    work = _in_this_place(thread.run, is_users)

    def run() -> None:
        # The run is blocked with the cause, so a traceback would add nothing.
        with suppress(context.Interrupt, writes.Stopped):
            work()

    thread.run = run
    wrapped(*args, **kwargs)

    def is_cut_short(timeout: float) -> bool:
        thread.join(timeout)
        return thread.is_alive() and not thread.daemon

    if is_users:
        _wait_before_parking(is_cut_short)


def _submit(wrapped: Wrapped, pool: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """A pool may be shared by many runs, so it is each piece of work that belongs to a place, and no thread."""
    if context.session() is None or not args:
        return wrapped(*args, **kwargs)
    is_users = _is_called_by_user()
    work = _in_this_place(partial(args[0], *args[1:], **kwargs), is_users)
    with context.entered(None):
        future = wrapped(lambda: contextvars.copy_context().run(work))
    if is_users:
        _wait_before_parking(lambda timeout: bool(futures.wait([future], timeout).not_done) and not future.cancelled())
    return future


def _in_this_place(function: Callable[[], Any], is_users: bool) -> Callable[[], Any]:
    _note_work_started()
    take_over = context.handed_on(lasting=is_users)

    def work() -> Any:
        take_over()
        return function()

    return blame.with_this_line(work, context.session().agent.function)


def _wait_before_parking(is_cut_short: Callable[[float], bool]) -> None:
    """For work whose writes would be refused, which the run can show only while its pass lasts."""
    session, place = context.session(), context.place()
    if writes.is_watched() and (session.run.observe or not isinstance(place, context.InCall)):
        line = blame.called_at(session.agent.function)
        problem = (
            f"Work that it started in a thread{line} has not ended, and could no longer write. "
            "A developer can wait for it, or move it into a @tool."
        )
        session.background.append(lambda timeout: is_cut_short(timeout) and problem)


def _is_called_by_user() -> bool:
    frame: Any = sys._getframe(2)
    while frame.f_globals.get("__name__", "").startswith(("wrapt.", "concurrent.futures.", "sentry_sdk.integrations.")):
        frame = frame.f_back
    return blame.is_users(frame.f_code.co_filename, context.session().agent.function)
