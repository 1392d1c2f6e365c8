"""Maps each of pydantic-ai's durable operations to a model call, a tool call or a step."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic_ai.durable_exec import (
    DurableOperation,
    DurableOperationBackend,
    JournalOperationNamer,
    ModelCompactMessagesId,
    ModelCountTokensId,
    ModelRequestId,
    ToolsetCallToolId,
    ToolsetGetInstructionsId,
    ToolsetGetToolsId,
    ToolsetValidateToolArgumentsId,
    WorkspaceCallParams,
    durable_unit_scope,
    is_non_retryable,
)
from pydantic_ai.exceptions import UserError

from waypost.frameworks.places import as_step, step_name
from waypost.pydantic_ai.refusals import refuse_workspace_write
from waypost.pydantic_ai.tool_calls import AgentsCall
from waypost.runs import context
from waypost.runs.errors import DoNotRetry, describe

# The calls of the current agent run that pydantic-ai wants approved, and that Waypost has undertaken to ask about.
awaiting_approval: ContextVar[set[str]] = ContextVar("waypost_awaiting_approval")


class Backend(DurableOperationBackend[dict[str, Any]]):
    def __init__(self, agent_name: str, journaled_toolsets: set[str]) -> None:
        self._journaled_toolsets = journaled_toolsets
        self._namer = JournalOperationNamer(agent_name)

    def bind(self, operation: DurableOperation[Any, Any, Any]) -> Any:
        if isinstance(operation.operation_id, ToolsetCallToolId):
            self._journaled_toolsets.add(operation.operation_id.toolset_id)
        return _Bound(operation, step_name(self._namer.operation_name(operation.operation_id)))

    def config_for_tool(self, operation: Any, *, tool: object | None, tool_name: str) -> dict[str, Any]:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


@dataclass
class _Bound:
    operation: DurableOperation[Any, Any, Any]
    name: str

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        match self.operation.operation_id:
            case ModelRequestId():
                # The model that serves it makes the journaled call.
                return await self.operation.handler(params)
            case ModelCompactMessagesId() | ModelCountTokensId():
                raise UserError(
                    "Waypost sends no request to an Agent's own model, so the provider can neither compact its "
                    "messages nor count their tokens. Use a history processor, and a Waypost budget."
                )
            case ToolsetCallToolId(toolset_id=toolset_id):
                needs_approval = params.ctx.tool_call_approved and params.ctx.tool_call_id in awaiting_approval.get()
                return await AgentsCall(self.operation, toolset_id, params, needs_approval).make()
            case ToolsetValidateToolArgumentsId() if isinstance(context.place(), context.InCall):
                # The check of an edit is part of the tool's call.
                return await self.operation.handler(params)
        if isinstance(params, WorkspaceCallParams):
            refuse_workspace_write(params.call)
        # MCP lists its tools by POST.
        only_lists = isinstance(self.operation.operation_id, ToolsetGetToolsId | ToolsetGetInstructionsId)
        recorded = await as_step(self.name, lambda: self._body(params), read_only=only_lists)
        return self.operation.result_codec.load(recorded)

    async def _body(self, params: Any) -> Any:
        try:
            with durable_unit_scope():
                return self.operation.result_codec.dump(await self.operation.handler(params))
        except Exception as error:
            if is_non_retryable(error):
                raise DoNotRetry(describe(error)) from error
            raise
