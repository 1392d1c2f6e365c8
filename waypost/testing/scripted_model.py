"""Answers a Sandbox's model calls from a script. Only the sending is replaced: all before and after it is real."""

from __future__ import annotations

import inspect
import json
import threading
from collections import deque
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from waypost.patterns.toolbox import FINAL_ANSWER
from waypost.runs import awaiting, context
from waypost.runs.declarations.definitions import definition_of
from waypost.runs.errors import UsageError, describe
from waypost.runs.models import Reason
from waypost.tools.llm import catalog
from waypost.tools.llm.question import sendable_name
from waypost.tools.llm.values import Message, ToolRequest
from waypost.tools.models import LanguageModel

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelResponse
    from pydantic_ai.models import Model, ModelRequestParameters

    from waypost.tools.llm.client import Request

DOLLARS_PER_MILLION_TOKENS = Decimal(1)
CONTEXT_SIZE = 200_000
BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class Asked:
    """One request, as the model saw it."""

    model: str
    instructions: str
    messages: list[Message]
    tools: list[str]
    # The JSON Schema of a typed answer.
    schema: dict[str, Any] | None

    @property
    def last(self) -> str:
        """The prompt, a tool's result, or what was wrong with the answer before."""
        return self.messages[-1].text if self.messages else ""

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, [self.instructions, *(message.text for message in self.messages)]))


@dataclass(frozen=True)
class ScriptedCall:
    # What the model may know the tool as.
    names: list[str]
    arguments: dict[str, Any]


def calling(tool: Any, /, **arguments: Any) -> ScriptedCall:
    """An answer that asks for this tool, given as itself or by its name. A list of them asks for several at once."""
    names = [tool, getattr(definition_of(tool) or tool, "name", None), getattr(tool, "__name__", None)]
    if not (known := [sendable_name(name) for name in names if isinstance(name, str)]):
        raise UsageError(f"calling takes a tool or its name, not {tool!r:.60}.")
    return ScriptedCall(known, _plain(arguments))


class ScriptedModel:
    """Once it has a script, it answers for every model, and no request leaves the process."""

    def __init__(self) -> None:
        self.remaining: deque[Any] = deque()
        self._otherwise: list[Any] = []
        self._requests: list[Asked] = []
        self._failures: list[BaseException] = []
        self._is_scripted = self._is_open = False
        self._lock = threading.Lock()

    def says(self, *answers: Any) -> None:
        """Adds answers, each for one request."""
        self.remaining += map(_checked, answers)
        self._is_scripted = True
        self.take_over(self._is_open)

    def otherwise(self, answer: Any) -> None:
        """The answer to each request for which `says` has none left."""
        self._otherwise = [_checked(answer)]
        self.says()

    @property
    def requests(self) -> list[Asked]:
        if not self._is_scripted:
            raise UsageError("The model has no script, so it has seen no request. Call says() before the run.")
        return self._requests

    def take_over(self, is_open: bool) -> None:
        """While its Sandbox is open."""
        self._is_open = is_open
        catalog.stand_in = self if is_open and self._is_scripted else None

    def raise_failure(self) -> None:
        """In the test's own code, where no agent can catch it."""
        failures, self._failures = self._failures, []
        if failures:
            raise failures[0]

    def row(self, name: str) -> LanguageModel:
        prices = dict.fromkeys(("input_price", "output_price"), DOLLARS_PER_MILLION_TOKENS)
        return LanguageModel(name=name, provider="scripted", model_id=name, context_size=CONTEXT_SIZE, **prices)

    def connect(self, name: str) -> Model:
        from pydantic_ai.models.test import TestModel

        return TestModel(model_name=name, profile={"supports_json_schema_output": True})

    def send(self, model: Model, request: Request, max_tokens: int) -> ModelResponse:
        asked = _as_asked(model.model_name, request)
        with self._lock:
            self._requests.append(asked)
            number = len(self._requests)
            answers = [self.remaining.popleft()] if self.remaining else self._otherwise
        try:
            if not answers:
                place: Any = context.place()
                raise AssertionError(
                    f"The scripted model has no answer for request {number}, from {place.label}: "
                    f"{asked.last!r:.500}. Add one with sandbox.model.says()."
                )
            answer = answers[0](asked) if callable(answers[0]) else answers[0]
            answer = awaiting.finish(answer, own_loop=False) if inspect.isawaitable(answer) else answer
            if not isinstance(answer, Exception):
                return _response(_as_message(answer, request.parameters, number), asked, max_tokens)
        except context.Interrupt:
            raise
        except BaseException as error:  # pytest's own outcomes are no `Exception`.
            self._failures.append(error)
            context.session().halt(Reason.ERROR, f"The test's script failed: {describe(error)}")
        raise answer


def _checked(answer: Any) -> Any:
    if found := definition_of(answer):
        raise UsageError(f"To have the model ask for {found}, give calling({found.name}, ...) as the answer.")
    return answer


def _as_asked(model: str, request: Request) -> Asked:
    from waypost.tools.llm import transcribing, wire

    parameters, messages = request.parameters, []
    instructions = wire.instructions_of(request.messages, parameters)
    for said in transcribing.said_in(request.messages):
        if said.role == "system":
            instructions.append(said.text)
        elif said.role != "thinking":
            calls = tuple(ToolRequest(id, name, wire.arguments_in(given)) for id, name, given in said.calls)
            messages.append(Message(said.role, said.text, calls, said.answers[0] if said.answers else None))  # type: ignore[arg-type]
    tools = [tool.name for tool in parameters.function_tools]
    schemas = [parameters.output_object.json_schema] if parameters.output_object else []
    schemas += [tool.parameters_json_schema for tool in parameters.output_tools]
    return Asked(model, "\n\n".join(instructions), messages, tools, next(iter(schemas), None))


def _as_message(answer: Any, parameters: ModelRequestParameters, number: int) -> Message:
    """A value is given in whichever way the request asks for one."""
    if isinstance(answer, Message):
        return answer
    offered = parameters.tool_defs
    calls = answer if isinstance(answer, list | tuple) else [answer]
    if not calls or not all(isinstance(call, ScriptedCall) for call in calls):
        typed, as_text = parameters.output_object, parameters.output_mode in ("native", "prompted")
        if FINAL_ANSWER in offered:
            calls = [ScriptedCall([FINAL_ANSWER], {"answer": _plain(answer)})]
        elif isinstance(answer, str) and not (typed and _is_wrapper(typed.json_schema)):
            return Message("assistant", answer)
        elif parameters.output_tools and not as_text:
            named = [tool for tool in parameters.output_tools if tool.name.endswith(f"_{type(answer).__name__}")]
            tool = (named or parameters.output_tools)[0]
            calls = [ScriptedCall([tool.name], _fitted(answer, tool.parameters_json_schema))]
        else:
            return Message("assistant", json.dumps(_fitted(answer, typed.json_schema if typed else {})))
    requested = []
    for place, call in enumerate(calls, 1):
        if not (name := next((name for name in call.names if name in offered), None)):
            raise AssertionError(
                f"The script calls {call.names[0]} in answer to request {number}, "
                f"which offers {', '.join(offered) or 'no tool'}."
            )
        requested.append(ToolRequest(f"call_{number}_{place}", name, call.arguments))
    return Message("assistant", calls=tuple(requested))


def _is_wrapper(schema: dict[str, Any]) -> bool:
    """Providers take only an object at the top, so every framework asks for any other value inside one."""
    return list(schema.get("properties", ())) == ["response"]


def _fitted(answer: Any, schema: dict[str, Any]) -> Any:
    value = _plain(answer)
    is_whole = isinstance(value, dict) and list(value) == ["response"]
    return {"response": value} if _is_wrapper(schema) and not is_whole else value


def _plain(value: Any) -> Any:
    return to_jsonable_python(value, by_alias=True)


def _response(message: Message, asked: Asked, max_tokens: int) -> ModelResponse:
    from pydantic_ai.messages import ModelResponse
    from pydantic_ai.usage import RequestUsage

    from waypost.tools.llm import sizes, wire

    def tokens(*texts: Any) -> int:
        return sizes.size(texts) // BYTES_PER_TOKEN

    taken = tokens(asked.text, *(call.arguments for one in asked.messages for call in one.calls))
    given = tokens(message.text, *(call.arguments for call in message.calls))
    parts = wire.to_wire([message], ())[0].parts if message.text or message.calls else []
    usage = RequestUsage(input_tokens=taken, output_tokens=min(given, max_tokens))
    return ModelResponse(parts, usage=usage, model_name=asked.model, finish_reason="stop")  # type: ignore[arg-type]
