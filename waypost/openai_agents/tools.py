"""Stands in for each of an agent's function tools, and makes its calls through the ledger."""

import asyncio
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

from agents import FunctionTool, ToolOriginType, default_tool_error_function
from agents.function_schema import FuncSchema, function_schema
from agents.tool import get_function_tool_origin, resolve_function_tool_failure_error_function
from agents.tool_context import ToolContext

from waypost.frameworks import tool_calls
from waypost.frameworks.conversation import parsed
from waypost.frameworks.places import refuse, step_name
from waypost.frameworks.shared_state import SharedState
from waypost.frameworks.tool_calls import Outcome, ToolCall
from waypost.runs import awaiting, codec
from waypost.runs.declarations.parameters import Arguments
from waypost.tools.llm.values import spec_of

T = TypeVar("T", bound=FunctionTool)


def tool_options(**options: Any) -> Callable[[T], T]:
    """Above `@function_tool`: read_only, repeatable, approval, timeout and retry as for `waypost.tool`, or durable."""

    def declare(tool: T) -> T:
        if not isinstance(tool, FunctionTool):
            raise TypeError("Put @tool_options above @function_tool.")
        vars(tool)["waypost_options"] = tool_calls.checked(options, tool.name, also=("durable",))
        return tool

    return declare


class DurableTool(FunctionTool):
    """It has no `needs_approval` and no timeout of the SDK's, since Waypost sees to both."""


def durable(tool: Any) -> Any:
    """Any other kind of tool is left for the model to refuse."""
    if definition := tool_calls.declared_with_waypost(tool):
        spec = spec_of(definition)
        name = step_name(spec.name).replace(".", "_")[-64:]
        return DurableTool(name, spec.description, spec.schema, partial(_call_declared, tool), strict_json_schema=False)
    if not isinstance(tool, FunctionTool) or isinstance(tool, DurableTool) or _origin(tool) is ToolOriginType.MCP:
        return tool
    if tool.qualified_name != tool.name:
        refuse(f"Only OpenAI's models know the namespace of {tool.qualified_name}. Give the tool a name of its own")
    return DurableTool(
        tool.name,
        tool.description,
        tool.params_json_schema,
        lambda context, text: _Call(tool, context).answer(text),
        strict_json_schema=tool.strict_json_schema,
        tool_input_guardrails=tool.tool_input_guardrails,
        tool_output_guardrails=tool.tool_output_guardrails,
        custom_data_extractor=tool.custom_data_extractor,
    )


async def _call_declared(function: Any, context: ToolContext[Any], text: str) -> Any:
    parameters = tool_calls.declared_with_waypost(function).parameters  # type: ignore[union-attr]
    try:
        arguments = parameters.parse(written := _parsed(text))
    except (ValueError, codec.Mismatch) as error:
        return f"The call was not made, because its arguments are invalid. {error}."
    call = ToolCall(
        name=context.tool_name,
        schema=parameters.schema,
        arguments=arguments,
        written=written,
        function=function,
    )
    return _told(await call.make())


class _Call:
    def __init__(self, tool: FunctionTool, context: ToolContext[Any]) -> None:
        self.tool, self.context = tool, context
        # Called directly, since the SDK's wrapper around it turns every exception into an answer for the model.
        self.function: Any = getattr(tool, "__wrapped__", None)
        self.schema = self.function and _schema_of(self.function)
        self.state = context.context if not self.schema or self.schema.takes_context else None
        self.options = dict(vars(tool).get("waypost_options", {}))
        self.delegates = self.options.pop("durable", _origin(tool) is not ToolOriginType.AGENT_AS_TOOL) is False
        if tool.needs_approval:
            self.options["approval"] = tool.needs_approval is True or partial(self._asks, self.options.get("approval"))

    async def answer(self, text: str) -> Any:
        try:
            arguments = self._validate(written := _parsed(text))
        except ValueError as error:
            return await self._failed(Outcome(failure=tool_calls.invalid_arguments(error), error=error))
        call: dict[str, Any] = {
            "name": self.tool.name,
            "schema": self.tool.params_json_schema,
            "arguments": arguments,
            "written": written,
            "validate": self._validate,
            "function": self.function,
        }
        if self.delegates:
            leave = tool_calls.delegation(self.options, **call)
            if not (outcome := await leave.make()).failure:
                try:
                    outcome.value = await self._invoke(leave.objects(outcome.edited) if outcome.edited else arguments)
                except Exception as error:
                    outcome.failure, outcome.error = default_tool_error_function(self.context, error), error
        else:
            outcome = await ToolCall(**call, attempt=self._attempt, options=self.options, state=self.state).make()
        return await self._failed(outcome) if outcome.failure else _told(outcome)

    def _validate(self, written: Any) -> Arguments:
        if not self.schema:
            return written
        return dict(self.schema.params_pydantic_model.model_validate_json(json.dumps(written)))

    def _asks(self, own: Any, /, **arguments: Any) -> bool:
        if own is True or (own and own(**arguments)):
            return True
        asks: Any = self.tool.needs_approval
        answer = asks(self.context, arguments, self.context.tool_call_id)
        return bool(awaiting.finish(answer, own_loop=True) if inspect.isawaitable(answer) else answer)

    def _attempt(self, arguments: Arguments) -> Any:
        if self.schema and not inspect.iscoroutinefunction(_routine(self.function)):
            return _storable(self._start(arguments))

        async def in_time() -> Any:
            async with asyncio.timeout(self.tool.timeout_seconds):
                return await self._start(arguments)

        is_local = not tool_calls.is_at_top_of_module(self.function or self.tool.on_invoke_tool)
        return _storable(awaiting.finish(in_time(), own_loop=is_local or SharedState(self.state).holds_clients))

    async def _invoke(self, arguments: Arguments) -> Any:
        if self.schema and not inspect.iscoroutinefunction(_routine(self.function)):
            return await asyncio.to_thread(self._start, arguments)
        return await self._start(arguments)

    def _start(self, arguments: Arguments) -> Any:
        if not self.schema:
            return self.tool.on_invoke_tool(self.context, json.dumps(arguments))
        args, kwargs = self.schema.to_call_args(self.schema.params_pydantic_model.model_construct(**arguments))
        return self.function(*[self.context] * self.schema.takes_context, *args, **kwargs)

    async def _failed(self, outcome: Outcome) -> Any:
        """The call did nothing, so the tool's own failure_error_function may word that, or let it end the run."""
        wording = resolve_function_tool_failure_error_function(self.tool, self.context)
        if wording is default_tool_error_function or outcome.is_reviewers or outcome.error is None:
            return _told(outcome)
        if wording is None:
            raise outcome.error
        words = wording(self.context, outcome.error)
        return outcome.noted(await words if inspect.isawaitable(words) else words)


def _origin(tool: FunctionTool) -> ToolOriginType | None:
    return origin.type if (origin := get_function_tool_origin(tool)) else None


def _routine(function: Any) -> Any:
    return function if inspect.isroutine(function) or inspect.isclass(function) else function.__call__


def _schema_of(function: Any) -> FuncSchema:
    build = _built_once if tool_calls.is_at_top_of_module(function) else _built
    return build(_routine(function))


def _built(routine: Any) -> FuncSchema:
    return function_schema(routine, name_override="tool", use_docstring_info=False, strict_json_schema=False)


_built_once = lru_cache(maxsize=1024)(_built)


def _parsed(text: str) -> dict[str, Any]:
    if (written := parsed(text)) is None:
        raise ValueError("They are not a JSON object")
    return written


def _storable(value: Any) -> Any:
    """The model is shown `str` of a result. So one that would not come back the same is recorded as that text."""
    with suppress(codec.Unstorable, codec.Mismatch):
        if str(codec.decode(codec.encode(value))) == str(value):
            return value
    return str(value)


def _told(outcome: Outcome) -> Any:
    if outcome.failure or outcome.edited:
        return outcome.noted(outcome.failure or str(outcome.value))
    return outcome.value
