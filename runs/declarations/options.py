"""The user's functions are called and never awaited or iterated, so one that only starts its work is refused."""

import functools
import inspect
from collections.abc import Callable
from types import CoroutineType
from typing import Any

from waypost.runs.errors import UsageError

LAZY = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
MUST_BE_PLAIN = "must be a plain function, not async and not a generator"


def is_lazy(function: Callable[..., Any]) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return any(test(one) for test in LAZY for one in (function, type(function).__call__))


def refuse_lazy(result: Any, what: object) -> None:
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        if isinstance(result, CoroutineType):
            result.close()
        raise UsageError(f"{what} gave a {type(result).__name__}, whose code has not run. It {MUST_BE_PLAIN}.")


def checked(option: Callable[..., Any], what: str) -> Callable[..., Any]:
    """For what shows only at the call, such as a lambda that returns a coroutine."""

    @functools.wraps(option, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        refuse_lazy(result := option(*args, **kwargs), what)
        return result

    return call
