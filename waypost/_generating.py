"""Model calls. pydantic-ai is imported only once a run has to make one."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from waypost.runs import context
from waypost.runs.awaiting import off_loop
from waypost.runs.durations import Duration, optional_timedelta, time_left
from waypost.runs.errors import TimedOut, UsageError
from waypost.runs.values import Artifact
from waypost.tools.llm.values import Message, ModelInfo, ToolSpec

if TYPE_CHECKING:
    from typing_extensions import TypeForm

MOST_REPAIRS = 20

T = TypeVar("T")
Prompt = str | Artifact | Sequence[str | Artifact] | None
Tools = Sequence[Callable[..., Any] | ToolSpec]


class GenerateOptions(TypedDict, total=False):
    """Those that leave the type of the result alone."""

    model: str
    instructions: str | None
    max_tokens: int | None
    history: Sequence[Message]
    repairs: int
    name: str | None
    version: int
    timeout: Duration | None
    retry: str | None
    verify: Callable[[Any], Any] | None
    fallback: Callable[[Any], Any] | None
    stream: bool


@overload
def generate(prompt: Prompt = None, *, output: "TypeForm[T]", **options: Unpack[GenerateOptions]) -> T: ...
@overload
def generate(prompt: Prompt = None, *, tools: Tools, **options: Unpack[GenerateOptions]) -> Message: ...
@overload
def generate(prompt: Prompt = None, **options: Unpack[GenerateOptions]) -> str: ...
@overload
def generate(prompt: Prompt = None, *, output: Any, tools: Tools = (), **options: Unpack[GenerateOptions]) -> Any: ...
@off_loop
def generate(
    prompt: Prompt = None,
    *,
    model: str = "default",
    instructions: str | None = None,
    output: Any = str,
    max_tokens: int | None = None,
    history: Sequence[Message] = (),
    tools: Tools = (),
    repairs: int = 2,
    name: str | None = None,
    version: int = 1,
    timeout: Duration | None = None,
    retry: str | None = None,
    verify: Callable[[Any], Any] | None = None,
    fallback: Callable[[Any], Any] | None = None,
    stream: bool = False,
) -> Any:
    """Asks a model, inside the run's budget, and returns its answer as `output`. Replay calls no model.

    With `tools` it returns the model's Message, and carrying out the calls in it is up to the caller. With
    `stream` its words also go to the run's stream as they are written.
    """
    scope = context.scope("generate")
    from waypost.tools.llm import calls
    from waypost.tools.llm.question import Question

    _require_name(model)
    if max_tokens is not None and (type(max_tokens) is not int or not 1 <= max_tokens < 2**31):
        raise UsageError(f"max_tokens= of generate must be a whole number from 1 up, not {max_tokens!r}.")
    if type(repairs) is not int or not 0 <= repairs <= MOST_REPAIRS:
        raise UsageError(f"repairs= of generate must be a whole number from 0 to {MOST_REPAIRS}, not {repairs!r}.")
    if time_left(timeout, "timeout") == timedelta(0):
        raise TimedOut("The model was not asked, since the timeout had already passed.")
    question = Question(prompt, instructions, output, history, tools)
    step = calls.ModelStep(
        name=name or "generate",
        version=version,
        output=question.output,
        timeout=optional_timedelta(timeout, "timeout"),
        retry=retry,
        verify=verify,
        stream=stream,
        fallback=calls.given_prompt(fallback, prompt) if callable(fallback) else fallback,
    )
    return calls.generate(scope, step, question, model, max_tokens, repairs)


@off_loop
def model_info(name: str = "default") -> ModelInfo:
    """What a model's name stands for. In an agent's own code the answer is recorded, so that replay sees the same.

    If there is no such model it blocks the run there; inside a step, or outside a run, it raises Refused.
    """
    from waypost.tools.llm import calls

    return calls.model_info(_require_name(name))


def _require_name(model: object) -> str:
    if not isinstance(model, str) or not model or ":" in model:
        raise UsageError(f'A model is given by the name of its entry, such as "default", not {model!r:.60}.')
    return model
