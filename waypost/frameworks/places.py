"""Where an adapter finds itself, and how it stops what cannot be made durable."""

import re
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, NoReturn

from waypost.runs import awaiting, blame, context
from waypost.runs.declarations.definitions import StepDefinition
from waypost.runs.engine import coroutines, steps
from waypost.runs.engine.scope import Scope

# Where the agent's code started the framework, whose tasks have no line of the user's on their stacks.
_line = ContextVar("waypost_frameworks_line", default="")


def note_line() -> None:
    _line.set(blame.called_at(context.session().agent.function))


def refuse(problem: str) -> NoReturn:
    """Blocks the run. A framework would catch an exception, and hand it to the model as a tool's answer."""
    session = context.session()
    line = _line.get() or blame.called_at(session.agent.function)
    session.refuse(f"The agent that is started{line} cannot be made durable. {problem}")
    raise AssertionError("A refusal ends the pass.")


def scope_for(what: str, fix: str) -> Scope | None:
    """None outside a run. Inside a step or tool, a model's requests would pass the budget by."""
    here = context.place()
    if isinstance(here, context.InCall) and here.session:
        note_line()
        refuse(f"{what} was started inside {here.label}, where nothing would record or meter it. {fix}")
    return here if isinstance(here, Scope) else None


def step_name(name: str) -> str:
    return re.sub(r"[^\w.\-]", "_", name)[-100:]


def require_model_name(model: object, error: type[Exception] = ValueError) -> None:
    if not isinstance(model, str) or not model or ":" in model:
        raise error(f'model= takes the name of a Waypost model, such as "default", not {model!r:.60}.')


async def as_step(name: str, body: Callable[[], Awaitable[Any]], *, read_only: bool) -> Any:
    """The body runs on the run's own loop, where the agent's sessions and clients live."""
    step = StepDefinition(function=lambda: awaiting.finish(body(), own_loop=True), name=name, read_only=read_only)
    return await coroutines.call(lambda scope: steps.call_step(scope, step, {}))
