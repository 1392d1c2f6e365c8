"""Notices when a loop's function changes something other than its state."""

import datetime
import decimal
import hashlib
import inspect
import logging
import pickle
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from contextvars import ContextVar
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from django.db.models import QuerySet

from waypost.runs import blame
from waypost.runs.declarations.definitions import StepDefinition, definition_of

# Looking through more than this after every turn would cost more than replaying the turns.
MOST_BYTES = 1024 * 1024
# What is looked at in a class. The rest is mostly a framework's machinery, which cannot be looked into.
CLASS_VARIABLES = (FunctionType, Collection, Number, datetime.date, datetime.timedelta)


def digest(function: Callable[..., Any], agent: Callable[..., Any]) -> bytes | None:
    """Of all that the function can reach, for this process only. None if some of that cannot be looked into."""
    sink, numbers = _Sink(), decimal.getcontext()
    try:
        # pickle only walks the objects here. Nothing is ever loaded.
        _Walker(sink, agent).dump((function, numbers.prec, numbers.rounding))
    except Exception:
        return None
    return sink.hash.digest()


class _Sink:
    def __init__(self) -> None:
        self.hash, self._size = hashlib.sha256(), 0

    def write(self, data: Any) -> None:
        self._size += memoryview(data).nbytes
        if self._size > MOST_BYTES:
            raise OverflowError
        self.hash.update(data)


class _Walker(pickle.Pickler):
    def __init__(self, sink: _Sink, agent: Callable[..., Any]) -> None:
        super().__init__(sink)
        self._agent, self._seen = agent, set[int]()

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if isinstance(value, MethodType):
            return tuple, ([value.__func__, value.__self__],)
        if isinstance(value, ContextVar):
            return tuple, ([value.get(None)],)
        if isinstance(value, FunctionType | type):
            is_new = id(value) not in self._seen
            self._seen.add(id(value))
            return tuple, ([id(value), *(self._reach(value) if is_new else ())],)
        # Waypost's own objects keep only caches beside the state.
        is_ours = type(value).__module__.startswith("waypost.") and ".examples." not in type(value).__module__
        if is_ours or isinstance(value, ModuleType | logging.Logger | logging.LoggerAdapter | QuerySet | property):
            return tuple, ([id(value)],)
        return NotImplemented

    def _reach(self, value: Any) -> Iterator[Any]:
        if isinstance(definition_of(value), StepDefinition):
            return
        if not self._is_users(value):
            yield vars(value).get("__wrapped__")  # A library's decorator on a function of the user's.
            return
        if isinstance(value, type):
            members = (getattr(one, "__func__", one) for name, one in vars(value).items() if not name.startswith("__"))
            yield from (one for one in members if isinstance(one, CLASS_VARIABLES))
            yield value.__bases__
            return
        yield from (value.__defaults__, value.__kwdefaults__, vars(value))
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # Not assigned yet.
                yield cell.cell_contents
        names = sorted(_names(value.__code__))
        for found in (value.__globals__[name] for name in names if name in value.__globals__):
            is_own_module = isinstance(found, ModuleType) and self._is_users(found)
            yield [vars(found).get(name) for name in names] if is_own_module else found

    def _is_users(self, value: Any) -> bool:
        try:
            return blame.is_users(inspect.getfile(value), self._agent)
        except (TypeError, OSError):
            return False


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
