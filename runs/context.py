"""Where the current thread is: in an agent's code, inside one of its calls, or in no run at all."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from waypost.runs.errors import UsageError

# The engine's own classes. It imports this module, which must also load before Django is set up.
Scope: TypeAlias = Any
Session: TypeAlias = Any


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
    # For the apps above. Threads that the call starts share it, which they would not a context variable.
    memo: dict[str, Any] = field(default_factory=dict)


_place: ContextVar[Scope | InCall | None] = ContextVar("waypost_place", default=None)

# Set in a worker's processes, where a tool with no run around it would act unrecorded.
in_worker = False


@contextmanager
def entered(place: Scope | InCall | None) -> Iterator[None]:
    token = _place.set(place)
    try:
        yield
    finally:
        _place.reset(token)


def place() -> Scope | InCall | None:
    return _place.get()


def session() -> Session | None:
    here = _place.get()
    return here.session if here else None


def logged(run: object) -> dict[str, object]:
    """The `extra` that ties a log line to its run, for code that is not inside one."""
    return {"waypost_run": run}


def scope_or_none(what: object) -> Scope | None:
    """The scope for a durable call; None outside any run."""
    here = _place.get()
    if not isinstance(here, InCall):
        return here
    if here.session is None:
        return None
    raise UsageError(f"{what} was called inside {here.label}. Durable calls belong in the agent's own code.")


def scope(what: str) -> Scope:
    if (found := scope_or_none(what)) is None:
        raise UsageError(f"{what} needs a run around it. Submit the agent, or run it with waypost.testing.")
    return found
