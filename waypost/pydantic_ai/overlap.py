"""Keeps two runs of Agents from sharing a scope. Their calls would take each other's keys on replay."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

from waypost.pydantic_ai.bridge import Bridge
from waypost.runs.engine.scope import Scope
from waypost.runs.models import Reason

_under_way: WeakKeyDictionary[Scope, list[object]] = WeakKeyDictionary()
# A run that delegates waits for the one it started, so those two do not overlap.
_enclosing: ContextVar[object] = ContextVar("waypost_enclosing_agent_run", default=None)


@asynccontextmanager
async def alone_in(scope: Scope, name: str) -> AsyncIterator[None]:
    runs = _under_way.setdefault(scope, [])
    if runs and runs[-1] is not _enclosing.get():
        detail = (
            f"The agent {name} was started while another run of an Agent was under way, so replay could give each the "
            "other's results. Run them one after the other, or side by side with waypost.each(concurrency=)."
        )
        # An exception would end this task alone, and the other would go on making calls.
        await Bridge(f"The agent {name}").run(lambda: scope.session.halt(Reason.ERROR, detail))
    runs.append(this := object())
    token = _enclosing.set(this)
    try:
        yield
    finally:
        runs.remove(this)
        _enclosing.reset(token)
