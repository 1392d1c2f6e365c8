"""`@agent`, `@step`, `@source` and `@tool`. The engine is imported only once a run makes a call."""

import functools
import threading
import uuid
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, Literal, TypeVar, overload

from waypost.runs import context
from waypost.runs.declarations import decorated, registry
from waypost.runs.declarations.definitions import (
    ATTRIBUTE,
    AgentDefinition,
    Definition,
    SourceDefinition,
    StepDefinition,
    definition_of,
)
from waypost.runs.durations import Duration, optional_timedelta
from waypost.runs.errors import UsageError
from waypost.tools.definitions import ToolDefinition
from waypost.tools.values import ToolCall

F = TypeVar("F", bound=Callable[..., Any])
Option = Callable[..., Any]


def declare(kind: type[Definition], function: Any, name: str | None, **options: Any) -> Any:
    for option in ("timeout", "idempotent_for", "settle"):
        if option in options:
            options[option] = optional_timedelta(options[option], option, allow_zero=option == "settle")
    options |= {option: _names(options[option]) for option in ("secret", "memory") if option in options}

    def decorate(function: Any) -> Any:
        if earlier := definition_of(function):
            raise TypeError(f"{earlier} cannot also be a {kind.kind}: give a function one of Waypost's decorators.")
        definition = kind(function=function, name=name or getattr(function, "__name__", ""), **options)
        registry.register(definition)

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return _call(definition, args, kwargs)

        setattr(wrapper, ATTRIBUTE, definition)
        definition.declared = wrapper
        return wrapper

    return decorate if function is None else decorate(function)


def _call(definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if inner := decorated.inner_call(definition.declared):
        return inner(definition.parameters.bind(args, kwargs))
    if not isinstance(definition, StepDefinition):
        return definition.function(*args, **kwargs)
    scope = context.scope_or_none(definition)
    # A module may call a step as it is imported.
    is_astray = context.in_worker and scope is None and threading.current_thread() is not threading.main_thread()
    if scope is None and not isinstance(definition, ToolDefinition) and not is_astray:
        return definition.function(*args, **kwargs)
    try:
        arguments = definition.parameters.bind(args, kwargs)
    except TypeError as error:
        raise TypeError(f"{definition}: {error}") from None
    if scope is None:
        return _call_outside_a_run(definition, arguments)
    return _callers()[definition.kind](scope, definition, arguments)


@functools.cache
def _callers() -> dict[str, Callable[..., Any]]:
    """Imported at the first call, since agents are declared before Django is set up."""
    from waypost.runs.engine.sources import call_source
    from waypost.runs.engine.steps import call_step
    from waypost.tools.effects.calling import call_tool

    return {"step": call_step, "source": call_source, "tool": call_tool}


def _call_outside_a_run(definition: StepDefinition, arguments: dict[str, Any]) -> Any:
    if context.in_worker or not isinstance(definition, ToolDefinition):
        raise UsageError(
            f"{definition} was called with no run around it, so nothing would record it. "
            "Use each(concurrency=) in place of threads of your own."
        )
    if definition.reason_for_approval(arguments):
        raise UsageError(f"This call of {definition} needs approval, so it can only be made in a run.")
    writes, keyed = not definition.read_only, bool(definition.idempotent_for)
    with context.entered(context.InCall(None, str(definition), 1, str(uuid.uuid4()), writes, keyed)):
        return definition.parameters.call(definition.function, arguments)


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _tool_names(tools: Iterable[Option | str]) -> tuple[str, ...]:
    if isinstance(tools, str) or callable(tools):
        raise TypeError("tools= takes a list of tools.")
    names = []
    for one in tools:
        found = definition_of(one)
        if not isinstance(one, str) and not isinstance(found, ToolDefinition):
            raise TypeError(f"tools= takes functions declared with @tool, or their names, not {one!r}.")
        names.append(found.name if found else str(one))
    return tuple(names)


@overload
def agent(function: F, /) -> F: ...
@overload
def agent(
    *,
    name: str | None = ...,
    version: int = ...,
    policy: str | None = ...,
    tools: Iterable[Option | str] | None = ...,
    memory: Iterable[str] = ...,
    secret: Iterable[str] = ...,
    verify: Option | None = ...,
) -> Callable[[F], F]: ...
def agent(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    version: int = 1,
    policy: str | None = None,
    tools: Iterable[Option | str] | None = None,
    memory: Iterable[str] = (),
    secret: Iterable[str] = (),
    verify: Option | None = None,
) -> Any:
    """Declares a function that is replayed from the top whenever its run wakes."""
    tools = None if tools is None else _tool_names(tools)
    return declare(AgentDefinition, **locals())


@overload
def step(function: F, /) -> F: ...
@overload
def step(**options: Any) -> Callable[[F], F]: ...
def step(  # type: ignore[misc]
    function: Any = None,
    /,
    *,
    name: str | None = None,
    version: int = 1,
    timeout: Duration | None = None,
    retry: str | None = None,
    verify: Option | None = None,
    fallback: Option | None = None,
    read_only: bool = False,
) -> Any:
    """Declares work with no outside effect. Its result is recorded, and it is safe to repeat until then."""
    return declare(StepDefinition, **locals())


@overload
def source(function: F, /) -> F: ...
@overload
def source(**options: Any) -> Callable[[F], F]: ...
def source(  # type: ignore[misc]
    function: Any = None,
    /,
    *,
    on_change: Literal["block", "keep"] = "block",
    name: str | None = None,
    version: int = 1,
    timeout: Duration | None = None,
    retry: str | None = None,
    read_only: bool = False,
) -> Any:
    """Declares outside data, which is recorded and then read again after every wait or crash."""
    return declare(SourceDefinition, **locals())


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(**options: Any) -> Callable[[F], F]: ...
def tool(  # type: ignore[misc]
    function: Any = None,
    /,
    *,
    name: str | None = None,
    version: int = 1,
    timeout: Duration | None = None,
    retry: str | None = None,
    verify: Option | None = None,
    fallback: Option | None = None,
    read_only: bool = False,
    repeatable: bool = False,
    atomic: bool = False,
    idempotent_for: Duration | None = None,
    lookup: Callable[[ToolCall], Any] | None = None,
    settle: Duration | None = None,
    approval: bool | Option = False,
    describe: Option | None = None,
    secret: Iterable[str] = (),
    once: Option | None = None,
    undo: Callable[[ToolCall, Any], Any] | None = None,
    reference: Option | None = None,
    recheck: Callable[[ToolCall, Any], Any] | None = None,
    simulate: Option | None = None,
    provider: str | None = None,
    cost: Decimal | str | float | Option | None = None,
) -> Any:
    """Declares a call that touches the outside, and what may be done when its outcome is unknown."""
    return declare(ToolDefinition, **locals())
