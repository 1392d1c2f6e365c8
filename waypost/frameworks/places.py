"""Where an adapter finds itself, and how it stops what cannot be made durable."""

import re
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from waypost.runs import awaiting, context
from waypost.runs.declarations.definitions import StepDefinition
from waypost.runs.engine import coroutines, steps
from waypost.runs.engine.scope import Scope


def refuse(problem: str) -> NoReturn:
    """Blocks the run. A framework would catch an exception, and hand it to the model as a tool's answer."""
    context.session().refuse(problem)
    raise AssertionError("A refusal ends the pass.")


def scope_for(what: str, fix: str) -> Scope | None:
    """None outside a run. Inside a step or tool, a model's requests would pass the budget by."""
    here = context.place()
    if isinstance(here, context.InCall) and here.session:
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
