"""`@agent`, `@step`, `@source` and `@tool`."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, cast, overload

from waypost import _calling
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import (
    ATTRIBUTE,
    AgentDefinition,
    Definition,
    SourceDefinition,
    StepDefinition,
    definition_of,
    is_for_models,
)
from waypost.runs.durations import Duration, optional_timedelta
from waypost.tools.definitions import ToolDefinition
from waypost.tools.values import ToolCall

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
Option = Callable[..., Any]


class Decorator(Protocol[P]):
    """Bare or with its options, it leaves a function's type as it is."""

    @overload
    def __call__(self, function: F, /) -> F: ...
    @overload
    def __call__(self, *_: P.args, **options: P.kwargs) -> Callable[[F], F]: ...


def _decorator(function: Callable[Concatenate[Any, P], Any]) -> Decorator[P]:
    return cast(Decorator[P], function)


def declare(kind: type[Definition], function: Any, name: str | None, **options: Any) -> Any:
    for option in ("timeout", "idle_timeout", "idempotent_for", "settle"):
        if option in options:
            options[option] = optional_timedelta(options[option], option, allow_zero=option == "settle")
    options |= {
        option: _names(options[option]) for option in ("secret", "memory", "workspace_exclude") if option in options
    }

    def decorate(function: Any) -> Any:
        if earlier := definition_of(function):
            raise TypeError(f"{earlier} cannot also be a {kind.kind}: give a function one of Waypost's decorators.")
        definition = kind(function=function, name=name or getattr(function, "__name__", ""), **options)
        registry.register(definition)

        wrapper = _calling.wrapper_for(definition)
        setattr(wrapper, ATTRIBUTE, definition)
        definition.declared = wrapper
        return wrapper

    return decorate if function is None else decorate(function)


def _names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _tool_names(tools: Iterable[Option | str]) -> tuple[str, ...]:
    if isinstance(tools, str) or callable(tools):
        raise TypeError("tools= takes a list of tools.")
    names = []
    for one in tools:
        found = definition_of(one)
        if not isinstance(one, str) and not is_for_models(found):
            raise TypeError(f"tools= takes functions declared with @tool, or their names, not {one!r}.")
        names.append(found.name if found else str(one))
    return tuple(names)


@_decorator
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
    workspace_exclude: Iterable[str] = (),
    verify: Option | None = None,
) -> Any:
    """Declares a function that is replayed from the top whenever its run wakes."""
    tools = None if tools is None else _tool_names(tools)
    return declare(AgentDefinition, **locals())


@_decorator
def step(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    version: int = 1,
    timeout: Duration | None = None,
    idle_timeout: Duration | None = None,
    retry: str | None = None,
    verify: Option | None = None,
    fallback: Option | None = None,
    read_only: bool = False,
    workspace: bool = False,
) -> Any:
    """Declares work with no outside effect. Its result is recorded, and it is safe to repeat until then."""
    return declare(StepDefinition, **locals())


@_decorator
def source(
    function: Any = None,
    /,
    *,
    on_change: Literal["block", "keep"] = "block",
    name: str | None = None,
    version: int = 1,
    timeout: Duration | None = None,
    idle_timeout: Duration | None = None,
    retry: str | None = None,
    read_only: bool = False,
) -> Any:
    """Declares outside data, which is recorded and then read again after every wait or crash."""
    return declare(SourceDefinition, **locals())


@_decorator
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    version: int = 1,
    timeout: Duration | None = None,
    idle_timeout: Duration | None = None,
    retry: str | None = None,
    verify: Option | None = None,
    fallback: Option | None = None,
    read_only: bool = False,
    workspace: bool = False,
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
