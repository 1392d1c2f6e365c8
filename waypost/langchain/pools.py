"""When a branch raises, LangChain cancels those that its pool of threads has yet to start.

A wait is no failure: the branches behind it may have been approved, or have a request to make.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any
from weakref import WeakSet

from waypost.runs import context
from waypost.runs.engine.interrupts import Suspend
from waypost.runs.engine.scope import Scope

_with_a_wait = WeakSet[Executor]()


def submit(wrapped: Callable[..., Any], pool: Executor, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if not isinstance(context.place(), Scope) or not args:
        return wrapped(*args, **kwargs)

    def branch() -> Any:
        try:
            return args[0](*args[1:], **kwargs)
        except Suspend:
            _with_a_wait.add(pool)
            raise

    future = wrapped(branch)
    cancel = future.cancel
    future.cancel = lambda: pool not in _with_a_wait and cancel()
    return future
