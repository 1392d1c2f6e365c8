"""The calls that may take long, as ones to await. While one waits, an async agent's other tasks go on."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

import waypost
from waypost import _calling
from waypost._generating import GenerateOptions, Prompt, Tools
from waypost.runs import context
from waypost.runs.durations import Duration
from waypost.tools.llm.values import Message

if TYPE_CHECKING:
    from typing_extensions import TypeForm

__all__ = ["ask", "generate", "result", "wait_for"]

T = TypeVar("T")


@overload
def generate(
    prompt: Prompt = None, *, output: "TypeForm[T]", **options: Unpack[GenerateOptions]
) -> Coroutine[Any, Any, T]: ...
@overload
def generate(
    prompt: Prompt = None, *, tools: Tools, **options: Unpack[GenerateOptions]
) -> Coroutine[Any, Any, Message]: ...
@overload
def generate(prompt: Prompt = None, **options: Unpack[GenerateOptions]) -> Coroutine[Any, Any, str]: ...
@overload
def generate(
    prompt: Prompt = None, *, output: Any, tools: Tools = (), **options: Unpack[GenerateOptions]
) -> Coroutine[Any, Any, Any]: ...
def generate(prompt: Prompt = None, **options: Any) -> Coroutine[Any, Any, Any]:
    """As `waypost.generate`. If it is cancelled, a request that is under way is still finished and charged."""
    # Only the lists, since the other options are classes and functions.
    lists = {name: list(value) for name, value in options.items() if name in ("history", "tools")}
    prompt = list(prompt) if isinstance(prompt, list) else prompt
    return _awaited("generate", partial(waypost.generate, prompt, **options | lists), abandon=True)


@overload
def wait_for(name: str, schema: None = None, timeout: Duration | None = None) -> Coroutine[Any, Any, Any]: ...
@overload
def wait_for(name: str, schema: "TypeForm[T]", timeout: Duration | None = None) -> Coroutine[Any, Any, T]: ...
@overload
def wait_for(name: str, schema: Any, timeout: Duration | None = None) -> Coroutine[Any, Any, Any]: ...
def wait_for(name: str, schema: Any = None, timeout: Duration | None = None) -> Coroutine[Any, Any, Any]:
    return _awaited("wait_for", partial(waypost.wait_for, name, schema, timeout), abandon=True)


@overload
def ask(question: str, *, group: str | None = None, timeout: Duration | None = None) -> Coroutine[Any, Any, str]: ...
@overload
def ask(
    question: str, schema: None, group: str | None = None, timeout: Duration | None = None
) -> Coroutine[Any, Any, Any]: ...
@overload
def ask(
    question: str, schema: "TypeForm[T]", group: str | None = None, timeout: Duration | None = None
) -> Coroutine[Any, Any, T]: ...
@overload
def ask(
    question: str, schema: Any, group: str | None = None, timeout: Duration | None = None
) -> Coroutine[Any, Any, Any]: ...
def ask(
    question: str, schema: Any = str, group: str | None = None, timeout: Duration | None = None
) -> Coroutine[Any, Any, Any]:
    return _awaited("ask", partial(waypost.ask, question, schema, group, timeout))


def result(child: waypost.Child[T], timeout: Duration | None = None) -> Coroutine[Any, Any, T]:
    return _awaited("result", partial(child.result, timeout))


def _awaited(name: str, call: Callable[[], Any], *, abandon: bool = False) -> Coroutine[Any, Any, Any]:
    return _calling.awaited(f"aio.{name}", context.scope(f"aio.{name}"), lambda: call, abandon=abandon)
