"""Stands in for a LangChain tool, and makes its call through the ledger."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, Tool, ToolException
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command
from pydantic import BaseModel, ValidationError
from wrapt import ObjectProxy

from waypost.frameworks import tool_calls
from waypost.frameworks.arguments import Unfaithful, shown
from waypost.frameworks.places import refuse
from waypost.frameworks.shared_state import SharedState
from waypost.frameworks.tool_calls import Outcome, ToolCall
from waypost.langchain import values
from waypost.langchain.threads import Branch, plainly
from waypost.langchain.watcher import delegated
from waypost.runs import awaiting, codec
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.engine.scope import Scope
from waypost.runs.errors import DoNotRetry

T = TypeVar("T", bound=BaseTool)


def tool_options(**options: Any) -> Callable[[T], T]:
    """Above LangChain's `@tool`: read_only, repeatable, approval, timeout and retry as for ours, or durable."""

    def declare(tool: T) -> T:
        if not isinstance(tool, BaseTool):
            raise TypeError("Put @tool_options above LangChain's @tool.")
        tool_calls.checked(options, tool.name, also=("durable",))
        tool.metadata = {**(tool.metadata or {}), "waypost": options}
        return tool

    return declare


class DurableTool(ObjectProxy):
    def __init__(self, tool: BaseTool, request: Any) -> None:
        super().__init__(tool)
        self._self_request = request

    def invoke(self, given: dict[str, Any], config: Any = None) -> Any:
        call = _Call(self.__wrapped__, given, config, self._self_request.state)

        def work(scope: Scope) -> Any:
            outcome = call.recorded.make_in(scope)
            if call.delegates and not outcome.failure:
                return call.noted(outcome, self.__wrapped__.invoke(call.as_approved(outcome), config))
            return call.answer(outcome)

        state = self._self_request.state
        turn: list[Any] = next((one.tool_calls for one in _history(state)[::-1] if isinstance(one, AIMessage)), [])
        place = next((number for number, one in enumerate(turn) if one["id"] == given["id"]), given["id"])
        return plainly(work, [conversation_in(state), call.source], own=Branch("tools", place))

    async def ainvoke(self, given: dict[str, Any], config: Any = None) -> Any:
        call = _Call(self.__wrapped__, given, config, self._self_request.state)
        outcome = await call.recorded.make()
        if call.delegates and not outcome.failure:
            return call.noted(outcome, await self.__wrapped__.ainvoke(call.as_approved(outcome), config))
        return call.answer(outcome)


def function_of(tool: Any) -> Any:
    return getattr(tool, "coroutine", None) or getattr(tool, "func", None)


def conversation_in(state: Any) -> list[str]:
    return [str(one.text) for one in _history(state) if isinstance(one, HumanMessage)]


def _history(state: Any) -> list[Any]:
    found = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return found if isinstance(found, list) else []


class _Call:
    """Invalid arguments raise ValidationError here, which LangGraph words for the model."""

    def __init__(self, tool: Any, given: dict[str, Any], config: Any, state: Any) -> None:
        self.tool, self.given, self.config = tool, given, config
        self.ids = [getattr(one, "id", None) for one in _history(state)]
        self.function = function_of(tool)
        takes_one_text = isinstance(tool, Tool) and tool.args_schema is None
        shown_to_model: Any = None if takes_one_text else tool.tool_call_schema
        # Otherwise the tool validates inside its call, as an MCP server does.
        self.validates = isinstance(shown_to_model, type) and issubclass(shown_to_model, BaseModel)
        self.visible = set(shown_to_model.model_fields if self.validates else given["args"])
        # Such as the graph's state. They are no part of the record.
        self.injected = {name: value for name, value in given["args"].items() if self._is_injected(name, value)}
        self.source = {name: value for name, value in given["args"].items() if name not in self.injected}
        options = dict((tool.metadata or {}).get("waypost", {}))
        self.delegates = options.pop("durable", True) is False
        call: dict[str, Any] = {
            "name": tool.name,
            "schema": shown_to_model.model_json_schema() if self.validates else {"properties": tool.args},
            "written": self.source,
            "arguments": self._validate(self.source),
            "validate": self._validate,
            "function": self.function,
            "check": self._input,
        }
        if self.delegates:
            delegated().add(given["id"])
            self.recorded = tool_calls.delegation(options, **call)
        else:
            self.recorded = ToolCall(**call, attempt=self._attempt, options=options)

    def _is_injected(self, name: str, value: Any) -> bool:
        try:
            json.dumps(value)
        except (TypeError, ValueError):
            return name not in self.visible
        return name not in self.visible and name in self.tool.get_input_schema().model_fields

    def _validate(self, source: Any) -> Arguments:
        self.source = source
        if not self.validates:
            return source
        schema = self.tool.get_input_schema()
        ids = {name: self.given["id"] for name, field in schema.model_fields.items() if _takes_call_id(field)}
        whole = schema.model_validate(source | self.injected | ids)
        extra = (whole.model_extra or {}).keys() - self.injected.keys()
        return {name: value for name, value in whole if name in self.visible | extra}

    def _input(self, arguments: Arguments) -> dict[str, Any]:
        """The tool validates for itself. This is the call from which it will get those very arguments."""
        source, wanted = self.source, codec.fingerprint(shown(arguments, reveal=True))
        # The first pins a default that is drawn anew each time.
        for candidate in (arguments | source, source, arguments):
            try:
                if codec.fingerprint(shown(self._validate(candidate), reveal=True)) == wanted:
                    return self.given | {"args": candidate | self.injected}
            except ValidationError:
                continue
            finally:
                self.source = source
        raise Unfaithful("Its validation does not keep the approved values.")

    def as_approved(self, outcome: Outcome) -> dict[str, Any]:
        return self._input(self.recorded.objects(outcome.edited)) if outcome.edited else self.given

    def _attempt(self, arguments: Arguments) -> Any:
        try:
            given = self._input(arguments)
        except Unfaithful as error:
            raise DoNotRetry(str(error)) from None
        # It would hand the model these failures, whatever the tool had done by then.
        tool = self.tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})
        try:
            if getattr(tool, "func", None):
                result = tool.invoke(given, self.config)
            else:
                handed = {name: getattr(one, "context", one) for name, one in self.injected.items()}
                is_local = self.function and not tool_calls.is_at_top_of_module(self.function)
                own_loop = bool(is_local) or SharedState(handed).holds_clients
                result = awaiting.finish(tool.ainvoke(given, self.config), own_loop=own_loop)
        except GraphBubbleUp:
            refuse(f"The tool {tool.name} calls interrupt, which would run it twice. Use @tool_options(approval=True)")
        except ToolException as error:
            if not self.validates or tool_calls.follows_a_lost_answer(error):
                raise
            wording = self.tool.handle_tool_error
            words = wording(error) if callable(wording) else wording if isinstance(wording, str) else error
            raise DoNotRetry(str(words)) from error
        is_text = isinstance(result, ToolMessage) and isinstance(result.content, str)
        return (
            result.content if is_text and result == self._message(result.content) else values.storable(result, self.ids)
        )

    def answer(self, outcome: Outcome) -> Any:
        if outcome.failure:
            return self._message(outcome.noted(outcome.failure), status="error")
        result = outcome.value if self.recorded.declared else values.restored(outcome.value, self.ids)
        parts = result if isinstance(result, list) and result else [result]
        if not all(isinstance(one, ToolMessage | Command) for one in parts):
            text = (
                result
                if isinstance(result, str)
                else json.dumps(codec.readable(codec.encode(result)), ensure_ascii=False)
            )
            result = self._message(text)
        return self.noted(outcome, result)

    def noted(self, outcome: Outcome, result: Any) -> Any:
        for one in _messages_in(result) if outcome.edited else ():
            if one.tool_call_id == self.given["id"]:
                note = {"type": "text", "text": outcome.noted("")}
                one.content = outcome.noted(one.content) if isinstance(one.content, str) else [note, *one.content]
        return result

    def _message(self, content: Any, **fields: Any) -> ToolMessage:
        return ToolMessage(content, name=self.tool.name, tool_call_id=self.given["id"], **fields)


def _takes_call_id(field: Any) -> bool:
    return any(one is InjectedToolCallId or isinstance(one, InjectedToolCallId) for one in field.metadata)


def _messages_in(value: Any) -> list[ToolMessage]:
    if isinstance(value, Command):
        return _messages_in(list(value.update.values()) if isinstance(value.update, dict) else value.update)
    if isinstance(value, list):
        return [message for one in value for message in _messages_in(one)]
    return [value] if isinstance(value, ToolMessage) else []
