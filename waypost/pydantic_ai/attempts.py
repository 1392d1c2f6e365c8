"""One attempt of an Agent's own tool. pydantic-ai turns many failures into "try again", which a write must not do."""

import asyncio
import dataclasses
import inspect
from contextvars import ContextVar
from typing import Any

from pydantic_ai import ModelRetry
from pydantic_ai.durable_exec import DurableOperation, DynamicToolsetCallToolParams, durable_unit_scope
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, WrapperToolset
from pydantic_ai.toolsets.function import FunctionToolsetTool

from waypost.frameworks.tool_calls import declared_with_waypost, follows_a_lost_answer
from waypost.runs import context
from waypost.runs.errors import DoNotRetry, OutcomeUnknown

FAILURES = ("model_retry", "tool_failed", "validation_error", "run_cancelled")

# The attempt whose tool a dynamic toolset is about to look up and call.
_dynamic_attempt: "ContextVar[Attempt | None]" = ContextVar("waypost_dynamic_attempt", default=None)


def schema_of(tool: Any) -> Any:
    """None unless it is a function's tool."""
    return getattr(getattr(tool, "call_func", None), "__self__", None)


def function_of(tool: Any) -> Any:
    return getattr(schema_of(tool), "function", None)


@dataclasses.dataclass
class Attempt:
    operation: DurableOperation[Any, Any, Any]
    writes: bool
    # From when the call begins, unless its author's code then says that it did nothing.
    may_have_acted: bool = False
    _thread: "asyncio.Future[Any] | None" = None

    async def make(self, params: Any) -> dict[str, Any]:
        try:
            with durable_unit_scope():
                payload: Any = self.operation.result_codec.dump(await self._handle(params))
        finally:
            # A thread that pydantic-ai has given up on could still send after the outcome was settled.
            if self._thread:
                await asyncio.gather(self._thread, return_exceptions=True)
        if self.writes and self.may_have_acted and payload["kind"] in FAILURES:
            raise OutcomeUnknown(payload.get("message") or f"It failed to validate a {payload['title']}.")
        return payload

    async def _handle(self, params: Any) -> Any:
        if not isinstance(params, DynamicToolsetCallToolParams):
            return await self.operation.handler(dataclasses.replace(params, tool=self.watched(params.tool)))
        # A dynamic toolset's tool exists only inside the handler. If no _Watching sees it there, assume the worst.
        self.may_have_acted = True
        token = _dynamic_attempt.set(self)
        try:
            return await self.operation.handler(params)
        finally:
            _dynamic_attempt.reset(token)

    def watched(self, tool: Any) -> Any:
        if hasattr(tool, "source_tool"):
            return dataclasses.replace(tool, source_tool=self.watched(tool.source_tool))
        if not isinstance(tool, FunctionToolsetTool):
            # An MCP server that reports an error may have done half its work.
            self.may_have_acted = True
            return tool
        if definition := declared_with_waypost(function_of(tool)):
            raise DoNotRetry(f"{definition} is Waypost's, so it must be in a FunctionToolset that is not dynamic.")

        async def call(arguments: dict[str, Any], ctx: Any) -> Any:
            self.may_have_acted = True
            try:
                if tool.is_async or not self.writes:
                    return await tool.call_func(arguments, ctx)
                self._thread = asyncio.ensure_future(tool.call_func(arguments, ctx))
                return await asyncio.shield(self._thread)
            except (ModelRetry, ToolFailed) as error:
                self.may_have_acted = follows_a_lost_answer(error)
                raise

        return dataclasses.replace(tool, call_func=call)


def watch_if_dynamic(toolset: AbstractToolset[Any]) -> None:
    if isinstance(toolset, DynamicToolset) and not isinstance(toolset.toolset_func, _WatchingFactory):
        toolset.toolset_func = _WatchingFactory(toolset.toolset_func)


@dataclasses.dataclass
class _WatchingFactory:
    """Takes the place of a dynamic toolset's function. Outside a run it changes nothing."""

    function: Any

    async def __call__(self, ctx: Any) -> Any:
        made = self.function(ctx)
        made = await made if inspect.isawaitable(made) else made
        return made if made is None or context.session() is None else _Watching(made)


class _Watching(WrapperToolset[Any]):
    async def get_tool_for_tool_def(self, tool_def: Any, ctx: Any) -> Any:
        if attempt := _dynamic_attempt.get():
            attempt.may_have_acted = False
        return await self.wrapped.get_tool_for_tool_def(tool_def, ctx)

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> Any:
        if attempt := _dynamic_attempt.get():
            # What the tool itself calls is not this attempt's to watch.
            _dynamic_attempt.set(None)
            tool = attempt.watched(tool)
        return await self.wrapped.call_tool(name, tool_args, ctx, tool)
