"""What an agent calls while it runs."""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, TypeVar, overload

from waypost.runs import codec, context
from waypost.runs.awaiting import off_loop
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import AgentDefinition, definition_of
from waypost.runs.durations import Duration, time_left
from waypost.runs.errors import Refused, TimedOut, UsageError
from waypost.runs.values import Done, RunInfo

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")
State = TypeVar("State")
Result = TypeVar("Result", covariant=True)


@codec.always_restore
@dataclass(frozen=True)
class Child(Generic[Result]):
    """A run started with `spawn`."""

    id: str
    agent: str
    version: int

    @off_loop
    def result(self, timeout: Duration | None = None) -> Result:
        """Waits for the child. Raises ChildFailed if it failed or was cancelled, and TimedOut at the timeout."""
        scope = context.scope("A child's result")
        from waypost.runs.engine import children

        return children.result(scope, self, time_left(timeout, "timeout"))

    @off_loop
    def cancel(self) -> bool:
        """Cancels the child. False if it had already ended or been told to stop."""
        scope = context.scope("Cancelling a child")
        from waypost.runs.engine import children

        return children.cancel(scope, self)


@off_loop
def each(
    items: Iterable[T],
    fn: Callable[[T], Any],
    key: Callable[[T], Any] | None = None,
    concurrency: int = 1,
    errors: Literal["raise", "return"] = "raise",
) -> list[Any]:
    """Calls `fn` on every item, each in a branch that holds up no other. The results are in the items' order."""
    if (scope := context.scope_or_none("each")) is None:
        from waypost.runs.engine.branching import each_without_a_run

        return each_without_a_run(items, fn, key, concurrency, errors)
    from waypost.runs.engine import branches

    return branches.each(scope, items, fn, key, concurrency, errors)


@off_loop
def loop(fn: Callable[[State], State | Done[T]], state: State, max_turns: int | None = None) -> T:
    """Calls `fn(state)` until it returns `Done(value)`. Replay leaves out turns that changed only the state."""
    if max_turns is not None and (type(max_turns) is not int or max_turns < 1):
        raise UsageError(f"max_turns= of loop must be a whole number from 1 up, not {max_turns!r}.")
    if (scope := context.scope_or_none("loop")) is None:
        from waypost.runs.engine.branching import loop_without_a_run

        return loop_without_a_run(fn, state, max_turns)
    from waypost.runs.engine import loops

    return loops.loop(scope, fn, state, max_turns)


@off_loop
def sleep(duration: Duration) -> None:
    """Parks the run for that long. A negative duration is over already."""
    scope = context.scope("sleep")
    from waypost.runs.engine import waiting

    if (left := time_left(duration, "The duration of sleep")) is None:
        raise TypeError("sleep takes a timedelta or a number of seconds, not None.")
    waiting.sleep(scope, left)


@overload
def wait_for(name: str, schema: None = None, timeout: Duration | None = None) -> Any: ...
@overload
def wait_for(name: str, schema: "TypeForm[T]", timeout: Duration | None = None) -> T: ...
@overload
def wait_for(name: str, schema: Any, timeout: Duration | None = None) -> Any: ...
@off_loop
def wait_for(name: str, schema: Any = None, timeout: Duration | None = None) -> Any:
    """Parks the run until that signal comes, and returns its payload as `schema`. Raises TimedOut at the timeout."""
    scope = context.scope("wait_for")
    from waypost.runs.engine import waiting

    limit = time_left(timeout, "timeout")
    return waiting.wait_for(scope, name, Any if schema is None else schema, limit)


@overload
def ask(question: str, *, group: str | None = None, timeout: Duration | None = None) -> str: ...
@overload
def ask(question: str, schema: None, group: str | None = None, timeout: Duration | None = None) -> Any: ...
@overload
def ask(question: str, schema: "TypeForm[T]", group: str | None = None, timeout: Duration | None = None) -> T: ...
@overload
def ask(question: str, schema: Any, group: str | None = None, timeout: Duration | None = None) -> Any: ...
@off_loop
def ask(question: str, schema: Any = str, group: str | None = None, timeout: Duration | None = None) -> Any:
    """Parks the run until a reviewer answers. Raises Rejected if they decline, and TimedOut if nobody does."""
    scope = context.scope("ask")
    from waypost.approvals import gate

    if (limit := time_left(timeout, "timeout")) == timedelta(0):
        raise TimedOut("Nobody was asked, since the timeout had already passed.")
    return gate.ask(scope, question, Any if schema is None else schema, group, limit)


@overload
def spawn(
    agent: Callable[..., Coroutine[Any, Any, T]],
    input: Mapping[str, Any] | None = None,
    key: str | None = None,
    policy: str | None = None,
    detach: bool = False,
) -> Child[T]: ...
@overload
def spawn(
    agent: str,
    input: Mapping[str, Any] | None = None,
    key: str | None = None,
    policy: str | None = None,
    detach: bool = False,
) -> Child[Any]: ...
@overload
def spawn(
    agent: Callable[..., T],
    input: Mapping[str, Any] | None = None,
    key: str | None = None,
    policy: str | None = None,
    detach: bool = False,
) -> Child[T]: ...
@off_loop
def spawn(
    agent: Callable[..., Any] | str,
    input: Mapping[str, Any] | None = None,
    key: str | None = None,
    policy: str | None = None,
    detach: bool = False,
) -> Child[Any]:
    """Starts a child run. Unless it is detached, this run waits for it if it never asks for its result."""
    scope = context.scope("spawn")
    from waypost.runs.engine import children

    return children.spawn(scope, agent_definition(agent), input, key, policy, detach, Child)


def hand_over(input: Mapping[str, Any] | None = None) -> NoReturn:
    """Ends this run, and starts the same agent on that input, with a fresh journal and a new deadline."""
    scope = context.scope("hand_over")
    from waypost.runs.engine import handing_over

    handing_over.hand_over(scope, input)


def agent_definition(agent: Callable[..., Any] | str) -> AgentDefinition:
    if isinstance(agent, str):
        registry.load()
        return registry.agent(agent)
    if isinstance(found := definition_of(agent), AgentDefinition):
        if agent is not found.outermost and agent is not found.declared:
            raise Refused(
                f"A worker would not find the decorator around {found}, and would run without it. "
                "Put it below @agent, or above it at the top of a module."
            )
        return found
    raise TypeError(f"Expected a function declared with @agent, or its name, not {agent!r}.")


@off_loop
def now() -> datetime:
    """The time in UTC, recorded so that replay sees the same."""
    if (scope := context.scope_or_none("now")) is None:
        return datetime.now(UTC)
    from waypost.runs.engine import waiting

    return waiting.now(scope)


@off_loop
def progress(done: int | None = None, total: int | None = None) -> None:
    """Tells the console how far the run has come, and starts a call's idle timeout anew. It ends a cancelled call."""
    for figure in () if done is None and total is None else (done, 0 if total is None else total):
        if not isinstance(figure, int) or not 0 <= figure < 2**63:
            raise UsageError(f"progress takes whole numbers from 0 up, not {figure!r}.")
    if isinstance(place := context.place(), context.InCall):
        if place.stopping:
            place.stopping.vet_progress()
        if place.idle:
            place.idle.renew(place)
    if done is not None and (session := context.session()):
        session.note_progress(done, total)


def cancelled() -> bool:
    """In a step or tool: whether its run has been told to stop. After True, what the call returns is not kept."""
    place = context.place()
    return isinstance(place, context.InCall) and place.stopping is not None and place.stopping.tell()


@off_loop
def current_run() -> RunInfo:
    """The run's id, agent, submitter, tenant and labels, and the current attempt. Outside a run the id is empty."""
    place = context.place()
    attempt = place.attempt if isinstance(place, context.InCall) else 1
    if (session := context.session()) is None:
        return RunInfo("", "", None, attempt, observe=False)
    run = session.run
    user = session.journal.read(lambda: run.submitted_by) if run.submitted_by_id else None
    from waypost.runs.engine import grants

    submitter, tools = user.get_username() if user else None, grants.offered(session)
    memory, tenant, labels = session.agent.memory, run.tenant or None, dict(run.labels)
    return RunInfo(str(run.known_id), run.agent, submitter, attempt, run.observe, tools, memory, tenant, labels)


def workspace() -> Path:
    """The run's folder, with what the last finished step left in it. It may lie elsewhere in the next call."""
    place = context.place()
    if context.session() is None:
        raise UsageError("workspace() needs a run around it. Submit the agent, or run it with waypost.testing.")
    if not isinstance(place, context.InCall) or place.workspace is None:
        where = place.label if isinstance(place, context.InCall) else "the agent's own code"
        raise UsageError(
            f"workspace() was called in {where}. It belongs in the function of a step or tool with workspace=True."
        )
    return place.workspace.path


def idempotency_key() -> str:
    """The current tool call's key, the same for all its attempts."""
    place = context.place()
    if not isinstance(place, context.InCall) or not place.idempotency_key:
        raise UsageError("idempotency_key() belongs inside a function declared with @tool.")
    return place.idempotency_key
