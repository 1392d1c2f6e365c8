"""What the decorators declare. Importable before Django is set up."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, ClassVar, TypeGuard

from waypost.runs.declarations import decorated, exclusions, options
from waypost.runs.declarations.parameters import Arguments, Parameters

ATTRIBUTE = "__waypost__"
MEMORY_SCOPES = ("run", "agent", "submitter")
NAME = re.compile(r"[\w.\-]{1,100}")


@dataclass(kw_only=True, eq=False)
class Definition:
    kind: ClassVar[str]

    function: Callable[..., Any]
    name: str
    version: int = 1
    verify: Callable[[Any], Any] | None = None
    # False where its name may lead to a twin with other variables.
    is_findable: bool = True
    # Whether it decorates a function at the top of a module, which every process then has alike.
    is_fixed: bool = False
    # What our decorator returned.
    declared: Any = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f'@{self.kind} takes its options by keyword, as in @{self.kind}(name="...").')
        if not isinstance(self.name, str) or not NAME.fullmatch(self.name):
            raise ValueError(f"{self.name!r} cannot name a {self.kind}: pass name= with letters, digits, . _ or -.")
        if type(self.version) is not int or not 1 <= self.version < 2**31:
            raise ValueError(f"The version of {self} must be a whole number from 1 up, not {self.version!r}.")
        if options.is_generator(self.function):
            raise TypeError(f"{self} {options.NO_GENERATOR}.")
        self.require_functions("verify")
        if inspect.isfunction(self.function) and not self.is_closure:
            # Under a decorator, the module does not have the function yet.
            self.is_fixed = self.function.__globals__.get(self.function.__name__) is not self.function

    def require_functions(self, *names: str) -> None:
        for name in names:
            if (option := getattr(self, name)) is None:
                continue
            if not callable(option):
                raise TypeError(f"{name}= of {self} must be a function, not {option!r}.")
            if options.is_generator(option):
                raise TypeError(f"{name}= of {self} {options.NO_GENERATOR}.")
            # The engine makes these two durable calls of their own.
            if name not in ("fallback", "undo") or definition_of(option) is None:
                setattr(self, name, self._as_option(option, f"{name}= of {self}"))

    def _as_option(self, option: Callable[..., Any], what: str) -> Callable[..., Any]:
        return options.plain(option, what)

    def require_parameters(self, secret: tuple[str, ...]) -> None:
        if unknown := [name for name in secret if name not in self.parameters.named]:
            raise ValueError(f"secret= of {self} names {unknown[0]!r}, which is not one of its parameters.")

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.function)

    @cached_property
    def returns(self) -> Any:
        return self.parameters.returns

    @property
    def may_write(self) -> bool:
        return False

    @property
    def origin(self) -> str:
        return f"{self.function.__module__}.{getattr(self.function, '__qualname__', self.name)}"

    @property
    def is_closure(self) -> bool:
        """A function made inside another may hold one run's variables, so only its own call may run it."""
        return "<locals>" in self.origin


@dataclass(kw_only=True, eq=False)
class AgentDefinition(Definition):
    kind = "agent"

    policy: str | None = None
    tools: tuple[str, ...] | None = None
    memory: tuple[str, ...] = ()
    secret: tuple[str, ...] = ()
    workspace_exclude: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_parameters(self.secret)
        exclusions.matcher(self.workspace_exclude)
        if unknown := [scope for scope in self.memory if scope not in MEMORY_SCOPES]:
            raise ValueError(f"memory= of {self} takes {', '.join(MEMORY_SCOPES)}, not {unknown[0]!r}.")

    @property
    def outermost(self) -> Any:
        """With the user's decorators above `@agent`, as far as a worker can find them."""
        return decorated.in_module(self.function, lambda one: definition_of(one) is self) or self.declared

    def _as_option(self, option: Callable[..., Any], what: str) -> Callable[..., Any]:
        """It is the agent's own code, so only the engine can await it."""
        return option

    def call(self, arguments: Arguments, finish: options.Finish) -> Any:
        if (outer := self.outermost) is self.declared:
            return self.parameters.call(self.function, arguments, finish)
        return decorated.call(outer, self.parameters, arguments, finish)


@dataclass(kw_only=True, eq=False)
class StepDefinition(Definition):
    kind = "step"

    timeout: timedelta | None = None
    idle_timeout: timedelta | None = None
    retry: str | None = None
    fallback: Callable[..., Any] | None = None
    read_only: bool = False
    workspace: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_functions("fallback")
        if isinstance(other := definition_of(self.fallback), AgentDefinition):
            raise TypeError(
                f"fallback= of {self} is {other}, which could act and then fail. "
                "Give it one step or tool, or catch StepFailed in the agent."
            )
        if not isinstance(self.workspace, bool):
            raise TypeError(f"workspace= of {self} must be True or False, not {self.workspace!r}.")
        if self.retry is not None and not isinstance(self.retry, str):
            raise TypeError(f"retry= of {self} must be the name of a retry policy, not {self.retry!r}.")

    def time_allowed(self, default: timedelta) -> timedelta:
        """To an attempt that reports no progress."""
        return min(self.timeout or self.idle_timeout or default, self.idle_timeout or timedelta.max)

    @property
    def may_write(self) -> bool:
        fallback = definition_of(self.fallback)
        return fallback is not None and fallback.may_write

    @property
    def sends_files(self) -> bool:
        """Whether it is a tool that writes outside, and is given the workspace for that."""
        return self.workspace and self.kind == "tool" and not self.read_only

    @cached_property
    def versions(self) -> dict[str, Any]:
        """What a checkpoint records of this definition. Version 1 goes without saying."""
        return {} if self.version == 1 else {"version": self.version}


@dataclass(kw_only=True, eq=False)
class SourceDefinition(StepDefinition):
    kind = "source"

    on_change: str = "block"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.on_change not in ("block", "keep"):
            raise ValueError(f'on_change= of {self} must be "block" or "keep", not {self.on_change!r}.')


def is_for_models(definition: Definition | None) -> TypeGuard[StepDefinition]:
    """Whether a model can be offered it: a tool, or a step that works on the run's files."""
    return isinstance(definition, StepDefinition) and (definition.kind == "tool" or definition.workspace)


def definition_of(function: object) -> Definition | None:
    return getattr(function, ATTRIBUTE, None)
