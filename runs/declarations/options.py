"""The user's functions are called and awaited, but never iterated. So a generator, which would not run, is refused."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from waypost.runs import awaiting
from waypost.runs.errors import UsageError

NO_GENERATOR = "must be a function or an async function, and not a generator"

# Runs what an async function has returned to its end.
Finish = Callable[[Any], Any]


def _is(function: Callable[..., Any], *tests: Callable[[Any], bool]) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return any(test(one) for test in tests for one in (function, type(function).__call__))


def is_async(function: Callable[..., Any]) -> bool:
    return _is(function, inspect.iscoroutinefunction)


def is_generator(function: Callable[..., Any]) -> bool:
    return _is(function, inspect.isgeneratorfunction, inspect.isasyncgenfunction)


def finished(result: Any, what: object, finish: Finish = awaiting.finish) -> Any:
    """What a function has returned, once all its code has run."""
    while inspect.isawaitable(result):
        result = finish(result)
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise UsageError(f"{what} gave a {type(result).__name__}, whose code has not run. It {NO_GENERATOR}.")
    return result


def plain(option: Callable[..., Any], what: str) -> Callable[..., Any]:
    @functools.wraps(option, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return finished(option(*args, **kwargs), what)

    return call
