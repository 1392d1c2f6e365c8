"""What `@tool` declares. Importable before Django is set up."""

import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

from waypost.runs import codec
from waypost.runs.codec.keeping import number
from waypost.runs.declarations import decorated
from waypost.runs.declarations.definitions import ATTRIBUTE, StepDefinition, definition_of
from waypost.runs.declarations.parameters import Arguments, takes
from waypost.runs.declarations.secrets import MaskingErrors
from waypost.runs.errors import UsageError, describe
from waypost.runs.text import require_label
from waypost.tools.values import Pending, ToolCall

if typing.TYPE_CHECKING:
    from waypost.runs.engine.session import Session

DEFAULT_SETTLE = timedelta(seconds=30)
MOST_COST = 10**9
NAN = re.compile(rb'\{"\$(?:float|decimal)":"-?s?nan', re.IGNORECASE)
# In an effect, the version of a tool that is made up for one call, so that no worker can find it by its name.
UNREGISTERED = 0

Option = Callable[..., Any]
CALLED_WITH = {
    "lookup": ["call"],
    "undo": ["call", "result"],
    "recheck": ["call", "result"],
    "reference": ["result"],
    "verify": ["result"],
}


@dataclass(kw_only=True, eq=False)
class ToolDefinition(StepDefinition):
    kind = "tool"

    repeatable: bool = False
    atomic: bool = False
    idempotent_for: timedelta | None = None
    lookup: Callable[[ToolCall], Any] | None = None
    settle: timedelta | None = None

    approval: bool | Option = False
    describe: Option | None = None
    secret: tuple[str, ...] = ()
    once: Option | None = None
    undo: Callable[[ToolCall, Any], Any] | None = None
    reference: Callable[[Any], Any] | None = None
    recheck: Callable[[ToolCall, Any], Any] | None = None
    simulate: Option | None = None
    provider: str | None = None
    cost: Decimal | str | float | Option | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_functions("lookup", "describe", "once", "undo", "reference", "recheck", "simulate")
        if not isinstance(self.approval, bool) and not callable(self.approval):
            raise TypeError(f"approval= of {self} must be True, False or a function, not {self.approval!r}.")
        self.require_functions(*(name for name in ("approval", "cost") if callable(getattr(self, name))))
        self.require_parameters(self.secret)
        for name in ("approval", "describe", "once", "simulate", "cost"):
            if callable(option := getattr(self, name)) and self.parameters.cannot_ask(option):
                raise TypeError(
                    f"{name}= of {self} takes {inspect.signature(option)}. It must take all of the tool's parameters "
                    f"in order, or some of them by name: {', '.join(self.parameters.named) or 'there are none'}."
                )
        for name, given in CALLED_WITH.items():
            if (option := getattr(self, name)) and not takes(option, len(given)):
                raise TypeError(f"{name}= of {self} must take ({', '.join(given)}), not {inspect.signature(option)}.")
        if self.fallback and self.parameters.cannot_call(self.fallback):
            raise TypeError(f"fallback= of {self} must take the tool's parameters, in the same order.")
        self._refuse_beside("read_only", "repeatable", "atomic", "idempotent_for", "lookup", "once", "undo", "recheck")
        self._refuse_beside("atomic", "repeatable", "idempotent_for", "lookup", "provider", "idle_timeout")
        self._check_stand_ins()
        self.undo = self.undo and _with_decorators_inside(self.undo)
        if self.provider is not None:
            require_label(self.provider, f"provider= of {self}")
        if self.cost is not None and not callable(self.cost):
            self.cost_of({})

    def _refuse_beside(self, option: str, *others: str) -> None:
        if getattr(self, option) and (clash := [other for other in others if getattr(self, other)]):
            raise ValueError(f"{self} is declared {option}=, which cannot be combined with {clash[0]}=.")

    def _check_stand_ins(self) -> None:
        fallback, undo = definition_of(self.fallback), definition_of(self.undo)
        if self.once and fallback and fallback.may_write:
            raise ValueError(
                f"{self} is declared once=, but what its fallback {fallback.name} does would leave the identity free, "
                "so a rerun would act again. Choose between the two inside one tool."
            )
        if isinstance(undo, ToolDefinition) and undo.approval:
            raise ValueError(f"undo= of {self} is {undo}, which needs approval, but an undo asks nobody.")
        if isinstance(undo, ToolDefinition) and isinstance(spare := definition_of(undo.fallback), ToolDefinition):
            raise ValueError(
                f"undo= of {self} is {undo}, which falls back on {spare}, but a cancelled run starts no other tool. "
                "Choose between the two inside one tool."
            )

    @property
    def may_write(self) -> bool:
        return not self.read_only or super().may_write

    @property
    def ledger_version(self) -> int:
        return self.version if self.is_findable else UNREGISTERED

    def require_findable_options(self) -> None:
        """These two run with no call around them, so a worker has only the tool's name to go by."""
        if not self.is_findable and (self.undo or self.recheck):
            raise UsageError(
                f"{self} is declared {'undo' if self.undo else 'recheck'}=, but is made inside a run or more than "
                "once, so another's variables could be used. Declare it once at the top of a module, under a name of "
                "its own, and pass what varies as arguments."
            )

    def ask(self, option: Option, arguments: Arguments) -> Any:
        with self.masking_errors(arguments):
            return self.parameters.ask(option, arguments)

    def with_secret(self, names: Collection[str]) -> Self:
        tool = copy(self)
        tool.secret = tuple(dict.fromkeys([*self.secret, *names]))
        return tool

    def masking_errors(self, arguments: Arguments) -> AbstractContextManager[None]:
        """A default may be a secret too."""
        return MaskingErrors(self.parameters.with_defaults(arguments) if self.secret else arguments, self.secret)

    @property
    def settle_time(self) -> timedelta:
        if self.settle is not None:
            return self.settle
        return DEFAULT_SETTLE if self.lookup else timedelta(0)

    @cached_property
    def returns(self) -> Any:
        declared = self.parameters.returns
        if typing.get_origin(declared) in (typing.Union, types.UnionType):
            return typing.Union[tuple(one for one in typing.get_args(declared) if one is not Pending)]  # noqa: UP007
        return Any if declared is Pending else declared

    @cached_property
    def versions(self) -> dict[str, Any]:
        own = {} if self.version == 1 else {"version": self.version}
        return own | {"schema": codec.fingerprint(self.parameters.schema)[2:10]}

    def in_force(self, session: "Session", step_key: str) -> "ToolDefinition":
        """The declaration for one unfinished call. It is this one, unless admins have a say in it."""
        return self

    def cost_of(self, arguments: Arguments) -> Decimal:
        """In US dollars, for one attempt."""
        given = self.ask(self.cost, arguments) if callable(self.cost) else self.cost or 0
        if (cost := number(str(given))) is not None and 0 <= cost <= MOST_COST:
            return cost
        raise ValueError(f"cost= of {self} must be an amount of US dollars from 0 up, not {given!r:.60}.")

    def reason_for_approval(self, arguments: Arguments) -> str:
        """Why the code asks for approval of this call; empty if it does not. Doubt counts as asking."""
        try:
            if not (self.approval if isinstance(self.approval, bool) else self._judged(self.approval, arguments)):
                return ""
        except Exception as error:
            return f"The tool's approval= could not be evaluated ({describe(error)})."
        return "The tool asks for approval."

    def _judged(self, approval: Option, arguments: Arguments) -> bool:
        if self.ask(approval, arguments):
            return True
        if doubtful := {name for name, value in arguments.items() if _holds_nan(value)}:
            named = self.parameters.named_by(approval, arguments)
            if named is None or doubtful & named.keys():
                raise ValueError("it was given a NaN, which is under every threshold")
        return False


def _with_decorators_inside(undo: Option) -> Option:
    """An undo is called through its definition, with no agent's code around it in which they could run."""
    if (own := definition_of(undo)) is None or undo is own.declared:
        return undo
    function = decorated.moved_below(undo, own.declared, own.parameters)
    declared = functools.partial(undo)
    functools.update_wrapper(declared, undo)
    setattr(declared, ATTRIBUTE, replace(own, function=function, declared=declared))
    return declared


def _holds_nan(value: Any) -> bool:
    try:
        return NAN.search(codec.dump(codec.to_tree(value))) is not None
    except codec.Unstorable:
        return False
