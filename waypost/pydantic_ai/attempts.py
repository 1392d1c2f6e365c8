"""One attempt of an Agent's own tool. pydantic-ai turns many failures into "try again", which a write must not do."""

import asyncio
import dataclasses
from typing import Any, Self

from pydantic_ai import ModelRetry
from pydantic_ai.durable_exec import DurableOperation, durable_unit_scope
from pydantic_ai.durable_exec._toolset import RunHeldToolset, stepped_toolset_for_unit
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, WrapperToolset
from pydantic_ai.toolsets.function import FunctionToolsetTool

from waypost.runs.declarations.definitions import StepDefinition, definition_of
from waypost.runs.errors import DoNotRetry, OutcomeUnknown

FAILURES = ("model_retry", "tool_failed", "validation_error", "run_cancelled")
# The request may have arrived. By name, because each client library has classes of its own.
LOST_ANSWERS = {
    OutcomeUnknown.__name__,
    "TimeoutError",
    "Timeout",
    "CancelledError",
    "ConnectionError",
    "TransportError",
    "APIConnectionError",
}


def declared_with_waypost(tool: Any) -> StepDefinition | None:
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    definition = definition_of(getattr(schema, "function", None))
    return definition if isinstance(definition, StepDefinition) else None


@dataclasses.dataclass
class Attempt:
    operation: DurableOperation[Any, Any, Any]
    toolset: AbstractToolset[Any]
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
        if hasattr(params, "tool"):
            return await self.operation.handler(dataclasses.replace(params, tool=self.watched(params.tool)))
        # A dynamic toolset's tool exists only inside the handler, which takes it from the toolset that the run holds.
        async with stepped_toolset_for_unit(self.toolset, params.ctx) as live:
            held = RunHeldToolset(str(self.toolset.id), _Watching(live, self))
            toolsets = {**(params.ctx._run_held_toolsets or {}), held.id: held}
            ctx = dataclasses.replace(params.ctx, _run_held_toolsets=toolsets)
            return await self.operation.handler(dataclasses.replace(params, ctx=ctx))

    def watched(self, tool: Any) -> Any:
        if hasattr(tool, "source_tool"):
            return dataclasses.replace(tool, source_tool=self.watched(tool.source_tool))
        if not isinstance(tool, FunctionToolsetTool):
            # An MCP server that reports an error may have done half its work.
            self.may_have_acted = True
            return tool
        if definition := declared_with_waypost(tool):
            raise DoNotRetry(f"{definition} is Waypost's, so it must be in a FunctionToolset that is not dynamic.")

        async def call(arguments: dict[str, Any], ctx: Any) -> Any:
            self.may_have_acted = True
            try:
                if tool.is_async or not self.writes:
                    return await tool.call_func(arguments, ctx)
                self._thread = asyncio.ensure_future(tool.call_func(arguments, ctx))
                return await asyncio.shield(self._thread)
            except (ModelRetry, ToolFailed) as error:
                self.may_have_acted = _follows_a_lost_answer(error)
                raise

        return dataclasses.replace(tool, call_func=call)


@dataclasses.dataclass
class _Watching(WrapperToolset[Any]):
    """Around a toolset that is entered and ready for this step."""

    attempt: Attempt

    async def __aenter__(self) -> Self:
        return self

    async def for_run_step(self, ctx: Any) -> Self:
        return self

    async def get_tool_for_tool_def(self, tool_def: Any, ctx: Any) -> Any:
        return await self.wrapped.get_tool_for_tool_def(tool_def, ctx)

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> Any:
        return await self.wrapped.call_tool(name, tool_args, ctx, self.attempt.watched(tool))


def _follows_a_lost_answer(error: BaseException) -> bool:
    chain = [error]
    for one in chain:
        earlier = (one.__cause__, one.__context__, *(one.exceptions if isinstance(one, BaseExceptionGroup) else ()))
        chain += [other for other in earlier if other is not None and other not in chain]
    return any(kind.__name__ in LOST_ANSWERS for one in chain for kind in type(one).__mro__)
