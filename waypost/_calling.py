"""What happens when a declared function is called. The engine is imported only once a run makes a call."""

import asyncio
import functools
import inspect
import threading
import uuid
from collections.abc import Callable, Coroutine
from typing import Any, Self

from wrapt import FunctionWrapper

from waypost.runs import awaiting, blame, context
from waypost.runs.declarations import decorated, options
from waypost.runs.declarations.definitions import Definition, StepDefinition
from waypost.runs.declarations.parameters import Arguments, copied
from waypost.runs.errors import UsageError
from waypost.tools.definitions import ToolDefinition

Positional = tuple[Any, ...]
Named = dict[str, Any]


class _AsyncFunction(FunctionWrapper):
    """Passes for an `async def` on every Python, though it runs at the call, and so can tell if nobody awaits that."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """Read from a class, a function is itself."""
        return self if instance is None else super().__get__(instance, owner)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce_ex__(self, _: object) -> str:
        return self.__qualname__


def wrapper_for(definition: Definition) -> Any:
    function = definition.function

    @functools.wraps(function)
    async def as_async(*args: Any, **kwargs: Any) -> Any: ...

    if options.is_async(function):
        return _AsyncFunction(
            as_async, lambda _, owner, args, kwargs: _begin(definition, _with_self(owner, args), kwargs)
        )
    # Under a plain decorator, only the caller shows whether it is meant to be awaited.
    may_be_async = options.is_async(inspect.unwrap(function, stop=options.is_async))

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return (_begin if may_be_async and awaiting.running_loop() else _call)(definition, args, kwargs)

    return wrapper


def _with_self(instance: object, args: Positional) -> Positional:
    return args if instance is None else (instance, *args)


def _call(definition: Definition, args: Positional, kwargs: Named) -> Any:
    if inner := decorated.inner_call(definition.declared):
        return inner(definition.parameters.bind(args, kwargs))
    if not isinstance(definition, StepDefinition):
        return definition.function(*args, **kwargs)
    if (scope := context.scope_or_none(definition)) is None:
        if _is_just_a_function(definition):
            return definition.function(*args, **kwargs)
        with context.entered(_outside_a_run(definition, arguments := _bound(definition, args, kwargs))):
            return definition.parameters.call(definition.function, arguments)
    if scope.has_loop:
        return awaiting.off_loop(_in_run)(definition, _bound(definition, args, kwargs))
    return _callers()[definition.kind](scope, definition, _bound(definition, args, kwargs))


def _in_run(definition: StepDefinition, arguments: Arguments) -> Any:
    return _callers()[definition.kind](context.scope(str(definition)), definition, arguments)


def _begin(definition: Definition, args: Positional, kwargs: Named) -> Any:
    inner = decorated.inner_call(definition.declared)
    if inner and context.own_scope() is None:
        return inner(definition.parameters.bind(args, kwargs))
    if not isinstance(definition, StepDefinition):
        return definition.function(*args, **kwargs)
    if (scope := context.scope_or_none(definition)) is None:
        return _await_outside_a_run(definition, args, kwargs)
    call, arguments = inner or functools.partial(_in_run, definition), _bound(definition, args, kwargs)
    return awaited(definition, scope, lambda: functools.partial(call, copied(arguments)))


def awaited(
    what: object, scope: context.Scope, prepare: Callable[[], Callable[[], Any]], *, abandon: bool = False
) -> Coroutine[Any, Any, Any]:
    """A plain durable call as one to await. `prepare` fixes its arguments, which other tasks may go on to change."""
    from waypost.runs.engine import coroutines

    unawaited, ticket = scope.session.unawaited, object()

    async def call() -> Any:
        del unawaited[ticket]
        work = prepare()
        return await coroutines.call(lambda _: work(), abandon=abandon, what=what)

    line = blame.called_at(scope.session.agent.function)
    unawaited[ticket] = (
        (coroutine := call()),
        f"It called {what}{line} and never awaited that. A developer must add await.",
    )
    return coroutine


async def _await_outside_a_run(definition: StepDefinition, args: Positional, kwargs: Named) -> Any:
    # A coroutine may be made before its run, or its loop, is entered.
    if context.scope_or_none(definition):
        return await _begin(definition, args, kwargs)
    if _is_just_a_function(definition):
        return await definition.function(*args, **kwargs)
    arguments = _bound(definition, args, kwargs)
    with context.entered(await asyncio.to_thread(_outside_a_run, definition, arguments)):
        return await definition.parameters.start(definition.function, arguments)


def _bound(definition: Definition, args: Positional, kwargs: Named) -> Arguments:
    try:
        return definition.parameters.bind(args, kwargs)
    except TypeError as error:
        raise TypeError(f"{definition}: {error}") from None


@functools.cache
def _callers() -> dict[str, Callable[..., Any]]:
    """Imported at the first call, since agents are declared before Django is set up."""
    from waypost.runs.engine.sources import call_source
    from waypost.runs.engine.steps import call_step
    from waypost.tools.effects.calling import call_tool

    return {"step": call_step, "source": call_source, "tool": call_tool}


def _is_just_a_function(definition: StepDefinition) -> bool:
    """With no run around it. In a worker that is so only while a module is imported."""
    is_astray = context.in_worker and threading.current_thread() is not threading.main_thread()
    return not isinstance(definition, ToolDefinition) and not is_astray


def _outside_a_run(definition: StepDefinition, arguments: Arguments) -> context.InCall:
    if context.in_worker or not isinstance(definition, ToolDefinition):
        raise UsageError(
            f"{definition} was called with no run around it, so nothing would record it. "
            "Use each(concurrency=) in place of threads of your own."
        )
    if definition.reason_for_approval(arguments):
        raise UsageError(f"This call of {definition} needs approval, so it can only be made in a run.")
    writes, keyed = not definition.read_only, bool(definition.idempotent_for)
    return context.InCall(None, str(definition), 1, str(uuid.uuid4()), writes, keyed)
