"""Keeps two runs of Agents from sharing a scope. Their calls would take each other's keys on replay."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

from pydantic_ai.exceptions import UserError

from runs.engine.scope import Scope

_under_way: WeakKeyDictionary[Scope, list[object]] = WeakKeyDictionary()
# A run that delegates waits for the one it started, so those two do not overlap.
_enclosing: ContextVar[object] = ContextVar("waypost_enclosing_agent_run", default=None)


@contextmanager
def alone_in(scope: Scope, name: str) -> Iterator[None]:
    runs = _under_way.setdefault(scope, [])
    if runs and runs[-1] is not _enclosing.get():
        raise UserError(
            f"The agent {name} was started while another run of an Agent was under way, so replay could give each the "
            "other's results. Run them one after the other, or side by side with waypost.each(concurrency=)."
        )
    runs.append(this := object())
    token = _enclosing.set(this)
    try:
        yield
    finally:
        runs.remove(this)
        _enclosing.reset(token)
