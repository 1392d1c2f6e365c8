"""Where the current thread is: in an agent's code, inside one of its calls, or in no run at all."""

from __future__ import annotations

import asyncio
import decimal
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from threading import get_ident, local
from typing import Any, NamedTuple, TypeAlias, TypeVar

from waypost.runs.errors import UsageError

# The engine's own classes. It imports this module, which must also load before Django is set up.
Scope: TypeAlias = Any
Session: TypeAlias = Any
T = TypeVar("T")


class Interrupt(BaseException):
    """Ends a pass early. It is no `Exception`, so `except Exception` lets it through."""


@dataclass(slots=True)
class InCall:
    """Inside the function of a step, source or tool. The session is None outside a worker."""

    session: Session | None
    label: str
    attempt: int = 1
    idempotency_key: str = ""
    may_write: bool = False
    # The tool declares that its receiver honours the key.
    keyed: bool = False
    # When its timeout ends it, by `time.monotonic`. Zero where nothing does.
    deadline: float = 0
    # The call's key, for log lines.
    key: str = ""
    # For the apps above, and shared by the threads that the call starts.
    memo: dict[str, Any] = field(default_factory=dict)
    # Given each write that the guard sees. None where a declaration speaks for them, as in a tool.
    on_write: Callable[[Any], Callable[[], None] | None] | None = None
    # Raised when the function ends, even if it swallowed the first.
    misuse: BaseException | None = None
    ended: bool = False
    # Done once the task that awaits the call is cancelled. None where that must not stop the function.
    cancelled: Future[None] | None = None
    has_written: bool = False
    # The engine's `Stopping`, once its run has been told to stop, and its `IdleTimeout`, if it has one.
    stopping: Any = None
    idle: Any = None
    # The engine's `StepStream`. None where the function is no attempt at a call, as in an option.
    stream: Any = None
    # Cancels the coroutine that it is waiting for.
    abort: Callable[[], object] | None = None
    # The engine's Turn, in a call that declares workspace=True.
    workspace: Any = None


# In a call's memo, once it has started one.
PROGRAMS = "programs"

# In the place of a thread's id, for a thread that was started there: by the user, or by a library.
USERS, LIBRARYS = -1, -2
_here: ContextVar[tuple[Any, int]] = ContextVar("waypost_place", default=(None, 0))
_unchecked = ContextVar("waypost_unchecked", default=False)
_thread = local()

# Set in a worker's processes, where a tool with no run around it would act unrecorded.
in_worker = False


# Classes, because a generator's context manager writes to the exceptions that pass, and a frozen one refuses.
class entered:
    def __init__(self, place: Scope | InCall | None) -> None:
        self._place = place

    def __enter__(self) -> None:
        self._token = _here.set((self._place, get_ident()))

    def __exit__(self, *_: object) -> None:
        _here.reset(self._token)


class unchecked:
    """Switches the guard off for a block. What is written there may be written again at every replay."""

    def __enter__(self) -> None:
        self._token = _unchecked.set(True)

    def __exit__(self, *_: object) -> None:
        _unchecked.reset(self._token)


is_unchecked = _unchecked.get


def place() -> Scope | InCall | None:
    here, thread = _here.get()
    return None if thread == LIBRARYS and here.ended else here


def leave() -> None:
    _here.set((None, 0))


def is_in_other_thread() -> bool:
    """Whether this thread is not the one that entered the place."""
    here, thread = _here.get()
    return here is not None and thread != get_ident() and _stand_in(here) is here


@contextmanager
def standing_in(own: Scope, starter: Scope) -> Iterator[None]:
    """For a thread that a task has started. `to_thread` brings the task's variables along, and with them its scope."""
    _thread.scopes = starter, own
    try:
        yield
    finally:
        del _thread.scopes


def _stand_in(here: Scope) -> Scope:
    starter, own = getattr(_thread, "scopes", (None, None))
    return own if here is starter else here


def own_scope() -> Scope | None:
    """None unless this is an agent's own code, in a thread that may make durable calls."""
    here, thread = _here.get()
    if here is None or isinstance(here, InCall):
        return None
    return here if thread == get_ident() else None if (own := _stand_in(here)) is here else own


class Starters(NamedTuple):
    """The threads that led to this one."""

    threads: tuple[int, ...] = ()
    # As given to `standing_in`, if that holds for one of them.
    scopes: tuple[Scope, Scope] | None = None
    # Whether one of them was running an event loop.
    hold_a_loop: bool = False


def starters() -> Starters:
    return getattr(_thread, "starters", Starters())


def handed_on(*, lasting: bool) -> Callable[[], None]:
    """A function that puts another thread where this one is. Unless `lasting`, only until that place has ended."""
    here, is_off = (place(), USERS if lasting else LIBRARYS), _unchecked.get()
    threads, scopes, hold_a_loop = starters()
    with suppress(RuntimeError):
        hold_a_loop = bool(asyncio.get_running_loop())
    behind = Starters((*threads, get_ident()), getattr(_thread, "scopes", scopes), hold_a_loop)

    def take_over() -> None:
        _thread.starters = behind
        _here.set(here)
        _unchecked.set(is_off)

    return take_over


def apart(function: Callable[..., T], *arguments: Any) -> T:
    """Calls it with this thread's context variables and decimal context, and drops its changes to them."""

    def call() -> T:
        decimal.setcontext(decimal.getcontext().copy())
        return function(*arguments)

    return copy_context().run(call)


def session() -> Session:
    here = place()
    return here.session if here else None


def logged(run: object) -> dict[str, object]:
    """The `extra` that ties a log line to its run, for code that is not inside one."""
    return {"waypost_run": run}


def scope_or_none(what: object) -> Scope | None:
    """The scope for a durable call; None outside any run."""
    here = place()
    if not isinstance(here, InCall):
        return _stand_in(here) if here is not None and here.has_loop else here
    if here.session is None:
        return None
    here.misuse = UsageError(f"{what} was called inside {here.label}. Durable calls belong in the agent's own code.")
    raise here.misuse


def scope(what: str) -> Scope:
    if (found := scope_or_none(what)) is None:
        raise UsageError(f"{what} needs a run around it. Submit the agent, or run it with waypost.testing.")
    return found
