"""The calls that may take long, as ones to await. While one waits, an async agent's other tasks go on."""

from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any

import waypost
from waypost import _calling
from waypost.runs import context
from waypost.runs.durations import Duration
from waypost.runs.values import Artifact

__all__ = ["ask", "generate", "result", "wait_for"]


def generate(
    prompt: str | Artifact | Sequence[str | Artifact] | None = None, **options: Any
) -> Coroutine[Any, Any, Any]:
    """As `waypost.generate`. If it is cancelled, a request that is under way is still finished and charged."""
    # Only the lists, since the other options are classes and functions.
    lists = {name: list(value) for name, value in options.items() if name in ("history", "tools")}
    prompt = list(prompt) if isinstance(prompt, list) else prompt
    return _awaited("generate", partial(waypost.generate, prompt, **options | lists), abandon=True)


def wait_for(name: str, schema: Any = None, timeout: Duration | None = None) -> Coroutine[Any, Any, Any]:
    return _awaited("wait_for", partial(waypost.wait_for, name, schema, timeout))


def ask(
    question: str, schema: Any = str, group: str | None = None, timeout: Duration | None = None
) -> Coroutine[Any, Any, Any]:
    return _awaited("ask", partial(waypost.ask, question, schema, group, timeout))


def result(child: waypost.Child, timeout: Duration | None = None) -> Coroutine[Any, Any, Any]:
    return _awaited("result", partial(child.result, timeout))


def _awaited(name: str, call: Callable[[], Any], *, abandon: bool = False) -> Coroutine[Any, Any, Any]:
    return _calling.awaited(f"aio.{name}", context.scope(f"aio.{name}"), lambda: call, abandon=abandon)
