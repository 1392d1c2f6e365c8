"""The user's decorators above one of ours. `functools.wraps` copies the definition onto them, which hides them."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from waypost.runs import awaiting
from waypost.runs.declarations import options
from waypost.runs.declarations.parameters import Arguments, Parameters

Function = Callable[..., Any]
Inner = Callable[[Arguments], Any]

# While a decorator is called on behalf of a declared function: that function, and what a call of it does.
_inner: ContextVar[tuple[Function, Inner] | None] = ContextVar("waypost_inner", default=None)


def inner_call(declared: Function) -> Inner | None:
    current = _inner.get()
    return current[1] if current and current[0] is declared else None


def call(
    outer: Function, parameters: Parameters, arguments: Arguments, finish: options.Finish = awaiting.finish
) -> Any:
    """By name where the decorator allows it, as the arguments came."""
    try:
        parameters.signature.bind(**arguments)
        inspect.signature(outer, follow_wrapped=False).bind(**arguments)
    except (TypeError, ValueError):
        result = parameters.start(outer, arguments)
    else:
        result = outer(**arguments)
    return options.finished(result, f"The decorator above {getattr(outer, '__name__', outer)}", finish)


def call_around(
    outer: Function,
    declared: Function,
    inner: Inner,
    parameters: Parameters,
    arguments: Arguments,
    finish: options.Finish = awaiting.finish,
) -> Any:
    """Calls `outer`, whose calls of `declared` go to `inner`."""
    token = _inner.set((declared, inner))
    try:
        return call(outer, parameters, arguments, finish)
    finally:
        _inner.reset(token)


def moved_below(outer: Function, declared: Function, parameters: Parameters) -> Function:
    """The function as it would be with the decorators below ours."""

    @functools.wraps(parameters.function)
    def function(*args: Any, **kwargs: Any) -> Any:
        inner = functools.partial(parameters.start, parameters.function)
        return call_around(outer, declared, inner, parameters, parameters.bind(args, kwargs))

    return function


def in_module(function: Function, is_it: Callable[[object], bool]) -> Function | None:
    """What the function's module has under its name or, if a factory made it, under any name."""
    module = sys.modules.get(function.__module__)
    found: Any = module
    for name in getattr(function, "__qualname__", "").split("."):
        found = getattr(found, "__dict__", {}).get(name)
    # Only functions, since asking a lazy object for an attribute would evaluate it.
    others = (one for one in list(getattr(module, "__dict__", {}).values()) if type(one) is type(in_module))
    return found if is_it(found) else next(filter(is_it, others), None)
