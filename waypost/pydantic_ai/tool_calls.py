"""Sends a pydantic-ai tool call through Waypost's permissions, approvals and effect ledger."""

import dataclasses
import json
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry
from pydantic_ai.durable_exec import DurableOperation, durable_unit_scope
from pydantic_ai.exceptions import ToolFailed, UserError
from pydantic_ai.messages import ModelResponse, ToolCallPart

from waypost.frameworks.arguments import Unfaithful
from waypost.frameworks.tool_calls import EDITED, ToolCall, is_at_top_of_module
from waypost.pydantic_ai.attempts import Attempt, function_of, schema_of
from waypost.pydantic_ai.refusals import waypost_options
from waypost.runs import awaiting, codec
from waypost.runs.declarations.parameters import Arguments

# Marks a result that is more than a value, such as a request to retry. A plain value is stored as itself.
ENVELOPE = "pydantic_ai"

# The call that pydantic-ai is carrying out, as it was asked for: with its prefix, and before any renaming is undone.
asked_call: ContextVar[ToolCallPart | None] = ContextVar("waypost_asked_call", default=None)


@dataclass
class AgentsCall:
    operation: DurableOperation[Any, Any, Any]
    toolset_id: str
    params: Any
    needs_approval: bool

    def __post_init__(self) -> None:
        ctx, asked = self.params.ctx, asked_call.get()
        name = asked.tool_name if asked and asked.tool_call_id == ctx.tool_call_id else self.params.name
        offered: Any = ctx.tool_manager.tools.get(name) if ctx.tool_manager else None
        if ctx.tool_manager and ctx.tool_call_id and offered is None:
            raise UserError(
                f"{name} was called through a ToolManager without the run's root_capability, so Waypost cannot tell "
                "under which name its rules apply. Give that manager root_capability=ctx.root_capability."
            )
        # Otherwise a wrapping toolset makes this call on the way, for a tool of its own.
        self.by_model = offered is not None and offered.tool_def.toolset_id == self.toolset_id
        self.name = name if self.by_model else self.params.name
        # A dynamic toolset's call comes with a definition alone.
        self.tool: Any = self.params.tool if hasattr(self.params, "tool") else offered if self.by_model else None
        self.tool_def = self.tool.tool_def if self.tool else self.params.tool_def
        self.function = function_of(self.tool)
        self.takes_context = getattr(schema_of(self.tool), "takes_ctx", False)
        self.options = waypost_options(self.tool_def) | ({"approval": True} if self.needs_approval else {})

    async def make(self) -> Any:
        call = ToolCall(
            name=self.name,
            schema=self.tool_def.parameters_json_schema,
            arguments=self.params.tool_args,
            written=self._given(),
            validate=self._validate if self.tool else None,
            attempt=self._attempt,
            options=self.options,
            function=self.function,
            check=lambda arguments: awaiting.finish(self._check(arguments), own_loop=True),
            state=self.params.ctx.deps if self.takes_context else None,
        )
        outcome = await call.make()
        if outcome.failure:
            raise ToolFailed(outcome.noted(outcome.failure))
        value = codec.readable(codec.encode(outcome.value)) if call.declared else outcome.value
        payload = value[ENVELOPE] if isinstance(value, dict) and list(value) == [ENVELOPE] else _returned(value)
        return self.operation.result_codec.load(_telling_of(outcome.edited, payload) if outcome.edited else payload)

    def _given(self) -> dict[str, Any] | None:
        """The arguments as the model wrote them. pydantic-ai builds its objects from these anew at each replay."""
        ctx = self.params.ctx
        said = next((one for one in reversed(ctx.messages) if isinstance(one, ModelResponse)), None)
        found = [part for part in (said.tool_calls if said else ()) if part.tool_call_id == ctx.tool_call_id]
        return found[0].args_as_dict() if self.by_model and len(found) == 1 else None

    def _validate(self, plain: Any) -> Arguments:
        try:
            return self.tool.args_validator.validate_json(json.dumps(plain), context=self.params.ctx.validation_context)
        except ModelRetry as error:
            raise Unfaithful(str(error)) from None

    async def _check(self, arguments: Arguments) -> None:
        """A reviewer's edit passes the same checks as the model's arguments did."""
        if self.tool and self.tool.args_validator_func:
            try:
                with durable_unit_scope(), suppress(ApprovalRequired):
                    ctx = dataclasses.replace(self.params.ctx, tool_call_approved=True)
                    await self.tool.args_validator_func(ctx, **arguments)
            except (ModelRetry, ToolFailed, CallDeferred) as error:
                raise Unfaithful(str(error)) from None

    def _attempt(self, arguments: Arguments) -> Any:
        attempt = Attempt(self.operation, writes=not self.options.get("read_only"))
        is_shared = is_at_top_of_module(self.function) and not self.takes_context
        params = dataclasses.replace(self.params, tool_args=arguments)
        payload = awaiting.finish(attempt.make(params), own_loop=not is_shared)
        results, value = self.operation.result_codec, payload.get("result")
        ambiguous = isinstance(value, dict) and list(value) == [ENVELOPE]
        is_plain = payload["kind"] == "tool_return" and results.dump(results.load(_returned(value))) == payload
        return value if is_plain and not ambiguous else {ENVELOPE: payload}


def _returned(value: Any) -> dict[str, Any]:
    return {"kind": "tool_return", "result": value}


def _telling_of(edited: dict[str, Any], payload: dict[str, Any]) -> dict[str, Any]:
    if "message" in payload:
        return payload | {"message": f"A reviewer changed the arguments to {edited}. {payload['message']}"}
    result = payload.get("result")
    note = {"note": f"{EDITED}.", "arguments": edited}
    if isinstance(result, dict) and "return_value" in result and payload["kind"] != "tool_content_result":
        return payload | {"result": result | {"return_value": note | {"result": result["return_value"]}}}
    return payload | {"result": note | {"result": result}} if "result" in payload else payload
