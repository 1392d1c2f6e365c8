"""Sends a framework's tool call through Waypost's permissions, approvals and effect ledger."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from waypost.approvals import gate
from waypost.frameworks.arguments import Unfaithful, flattened, rebuilt, shown
from waypost.frameworks.places import refuse, step_name
from waypost.frameworks.shared_state import SharedState
from waypost.runs import codec, context
from waypost.runs.declarations.definitions import StepDefinition, definition_of
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.durations import optional_timedelta
from waypost.runs.engine import coroutines, sources, steps
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.session import Session
from waypost.runs.errors import DoNotRetry, OutcomeUnknown, Rejected, Skip, StepFailed, TimedOut
from waypost.runs.models import Reason
from waypost.tools.definitions import UNREGISTERED, ToolDefinition
from waypost.tools.effects import calling, reading_back
from waypost.tools.effects.action import Action

OPTIONS = ("read_only", "repeatable", "approval", "timeout", "retry")
EDITED = "A reviewer edited this call, and it was made with these arguments"
# The request may have arrived. By name, because each client library has classes of its own.
LOST_ANSWERS = {
    OutcomeUnknown.__name__,
    "TimeoutError",
    "Timeout",
    "CancelledError",
    "ConnectionError",
    "TransportError",
    "APIConnectionError",
}


class FrameworksTool(ToolDefinition):
    ledger_version = UNREGISTERED


@dataclass
class Outcome:
    """A call that is settled. One whose outcome is unknown has none: it blocks the run."""

    value: Any = None
    # The arguments that were used, if a reviewer changed them.
    edited: dict[str, Any] | None = None
    # Why there is no value, in words for the model.
    failure: str = ""
    error: Exception | None = None

    @property
    def is_reviewers(self) -> bool:
        return isinstance(self.error, Rejected)

    def noted(self, text: str) -> str:
        return f"{EDITED}: {json.dumps(self.edited, ensure_ascii=False)}\n\n{text}" if self.edited else text


@dataclass(kw_only=True)
class ToolCall:
    # As the model knows it.
    name: str
    schema: Mapping[str, Any]
    # What the framework's validation made of the `written` ones. It builds these objects anew at each replay.
    arguments: Arguments
    written: dict[str, Any] | None
    validate: Callable[[Any], Arguments] | None = None
    # One attempt, on the engine's thread. It returns what is recorded.
    attempt: Callable[[Arguments], Any] = lambda arguments: "Delegated."
    options: Mapping[str, Any] = field(default_factory=dict)
    # The user's function. If it is declared with Waypost, it is called as that, and not through `attempt`.
    function: Any = None
    # Raises Unfaithful if the tool does not take a reviewer's edit.
    check: Callable[[Arguments], object] | None = None
    # The framework's object that the tool is handed and may change.
    state: Any = None

    def __post_init__(self) -> None:
        self.declared = declared_with_waypost(self.function)
        self._state = SharedState(None if self.declared else self.state)

    async def make(self) -> Outcome:
        async with self._state.turn():
            outcome = await coroutines.call(self.make_in)
            outcome.value = self._state.restored(outcome.value)
            return outcome

    def make_in(self, scope: Scope) -> Outcome:
        try:
            outcome = Outcome(self._call_declared(scope) if self.declared else self._call_own(scope))
        except Rejected as error:
            reason = f"A reviewer rejected this call, so it was not made. Their reason: {error.reason}"
            return Outcome(failure=reason, error=error)
        except (StepFailed, TimedOut, Skip) as error:
            outcome = Outcome(failure=str(error) or "The call was skipped.", error=error)
        outcome.edited = reading_back.load(scope.session, [key := scope.last_key])[key].edited
        return outcome

    def _call_own(self, scope: Scope) -> Any:
        """With nothing declared, the tool counts as one that writes, and is never repeated on a guess."""

        def function(**arguments: Any) -> Any:
            try:
                objects = self.objects(arguments)
            except Unfaithful as error:
                raise DoNotRetry(f"The tool does not accept the arguments that were recorded. {error}") from None
            return self._state.recording(lambda: self.attempt(objects))

        definition = FrameworksTool(function=function, name=step_name(self.name), **checked(self.options, self.name))
        definition.parameters.schema = dict(self.schema)
        return calling.call_tool(scope, definition, self._shown(), self.written, self._vet)

    def _call_declared(self, scope: Scope) -> Any:
        definition: Any = self.declared
        if definition.declared not in (None, self.function):
            refuse(f"A decorator around {definition} would be skipped. Put it below Waypost's own")
        if self.options.get("approval"):
            refuse(f"{definition} is Waypost's, so it asks for approval through @tool(approval=) alone")
        arguments = definition.parameters.bind((), self.arguments)
        if isinstance(definition, ToolDefinition):
            return calling.call_tool(scope, definition, arguments, self.written, self._vet)
        return (sources.call_source if definition.kind == "source" else steps.call_step)(scope, definition, arguments)

    def _shown(self) -> Arguments:
        return shown(flattened(self.arguments, self.schema))

    def objects(self, arguments: Arguments) -> Arguments:
        """What the tool gets, for arguments as the ledger has them."""
        if codec.fingerprint(arguments) == codec.fingerprint(self._shown()):
            return self.arguments
        if self.validate is None:
            return arguments
        return rebuilt(self.arguments, self.written, arguments, self.schema, self.validate)

    def _vet(self, action: Action) -> None:
        """Before the intent, so that a call which is turned down leaves no effect and starts no fallback."""
        call = action.step
        if self.name != action.tool.name and (rule := rule_naming(call.session, self.name)):
            call.wait(
                Reason.ERROR,
                f"Rule {rule} names {self.name}, but that is only what the model calls {action.tool}. "
                f"An admin must make the rule name {action.tool.name}. Then resume.",
            )
        try:
            with context.entered(context.InCall(call.session, f"the validation of {call}")):
                arguments = action.arguments if self.declared else self.objects(action.arguments)
                if self.check and arguments != self.arguments:
                    self.check(arguments)
        except (Unfaithful, ValidationError) as error:
            message = f"This call was not made, because the tool does not accept it as the reviewer left it. {error}"
            call.fail(StepFailed(message, step=call.key, error_type=type(error).__name__))
            call.conclude()


def checked(options: Mapping[str, Any], name: str, also: tuple[str, ...] = ()) -> dict[str, Any]:
    if unknown := [one for one in options if one not in (*OPTIONS, *also)]:
        raise TypeError(
            f"The Waypost options of {name} are {', '.join((*OPTIONS, *also))}, not {unknown[0]}. "
            "For the other options, declare the function with waypost.tool."
        )
    return {**options, "timeout": optional_timedelta(options.get("timeout"), "timeout")}


def delegation(options: Mapping[str, Any], **call: Any) -> ToolCall:
    """For a tool that is agent code, such as one that runs another agent. Only the leave to run it is a call."""
    if declared := declared_with_waypost(call["function"]):
        refuse(f"{declared} is Waypost's, so it cannot have durable=False")
    return ToolCall(**call, options={"read_only": True, "approval": options.get("approval", False)})


def declared_with_waypost(function: Any) -> StepDefinition | None:
    definition = definition_of(function)
    return definition if isinstance(definition, StepDefinition) else None


def is_at_top_of_module(function: Any) -> bool:
    """Then it holds nothing of one run's, and its clients must outlive the run's event loop."""
    return inspect.isfunction(function) and "<locals>" not in function.__qualname__


def invalid_arguments(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return "The call was not made: its arguments are not a JSON object."
    problems = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()[:10])
    return f"The call was not made, because its arguments are invalid. {'; '.join(problems)}."


def follows_a_lost_answer(error: BaseException) -> bool:
    chain = [error]
    for one in chain:
        earlier = (one.__cause__, one.__context__, *(one.exceptions if isinstance(one, BaseExceptionGroup) else ()))
        chain += [other for other in earlier if other is not None and other not in chain]
    return any(kind.__name__ in LOST_ANSWERS for one in chain for kind in type(one).__mro__)


def rule_naming(session: Session, name: str) -> str:
    """For a name under which no call reaches the gate, so that a rule on it would hold nothing."""
    return next((rule.name for rule in gate.rules_for(session, name, writes=False)), "")
