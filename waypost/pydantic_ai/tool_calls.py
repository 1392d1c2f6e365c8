"""Sends a pydantic-ai tool call through Waypost's permissions, approvals and effect ledger."""

import dataclasses
import inspect
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_ai import ModelRetry, Tool
from pydantic_ai.durable_exec import DurableOperation, durable_unit_scope
from pydantic_ai.exceptions import ToolFailed, UserError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.toolsets import FunctionToolset
from pydantic_core import to_jsonable_python

from runs import codec
from runs.definitions import StepDefinition, definition_of
from runs.durations import optional_timedelta
from runs.errors import DoNotRetry, Rejected, Skip, StepFailed, TimedOut
from tools import calling
from tools.definitions import UNREGISTERED, ToolDefinition
from waypost._building import last_call, recorded
from waypost.pydantic_ai.bridge import Bridge

OPTIONS = ("read_only", "repeatable", "approval", "timeout", "retry")
# Marks a result that is more than a value, such as a request to retry. A plain value is stored as itself.
ENVELOPE = "pydantic_ai"


class AgentsOwnTool(ToolDefinition):
    ledger_version = UNREGISTERED


@dataclass
class ToolCall:
    operation: DurableOperation[Any, Any, Any]
    params: Any
    needs_approval: bool

    def __post_init__(self) -> None:
        # A dynamic toolset's call comes with a definition alone.
        self.tool = getattr(self.params, "tool", None)
        self.tool_def = self.tool.tool_def if self.tool else self.params.tool_def
        self.bridge = Bridge(f"The tool {self.params.name}")

    async def make(self) -> Any:
        try:
            value, edited = await self.bridge.run(self._call)
        except Rejected as error:
            raise ToolFailed(
                f"A reviewer rejected this call, so it was not made. Their reason: {error.reason}"
            ) from None
        except (StepFailed, TimedOut, Skip) as error:
            raise ToolFailed(str(error)) from None
        wrapped = isinstance(value, dict) and list(value) == [ENVELOPE]
        payload = value[ENVELOPE] if wrapped else _returned(value)
        return self.operation.result_codec.load(_telling_of(edited, payload) if edited else payload)

    def _call(self) -> tuple[Any, Any]:
        function: Any = declared.function if (declared := self._declared()) else None
        definition = definition_of(function)
        if not isinstance(definition, StepDefinition):
            value = calling.call_tool(self.bridge.scope, self._definition(), self._plain_arguments(), self._given())
            return value, recorded([key := last_call()])[key].edited
        if self.needs_approval:
            raise UserError(f"{definition} is Waypost's, so it asks for approval through @tool(approval=) alone.")
        if isinstance(definition, ToolDefinition):
            arguments = definition.parameters.bind((), self.params.tool_args)
            calling.call_tool(self.bridge.scope, definition, arguments, self._given())
        else:
            function(**self.params.tool_args)
        call = recorded([key := last_call()])[key]
        return call.json, call.edited

    def _given(self) -> dict[str, Any] | None:
        """The arguments as the model wrote them. pydantic-ai builds its objects from these anew at each replay."""
        ctx = self.params.ctx
        said = next((one for one in reversed(ctx.messages) if isinstance(one, ModelResponse)), None)
        found = [part for part in (said.tool_calls if said else ()) if part.tool_call_id == ctx.tool_call_id]
        return found[0].args_as_dict() if len(found) == 1 else None

    def _declared(self) -> Tool[Any] | None:
        """The tool as the user gave it to the Agent, if it is a function."""
        toolset = self.tool.toolset if self.tool else None
        return toolset.tools.get(self.params.name) if isinstance(toolset, FunctionToolset) else None

    def _definition(self) -> ToolDefinition:
        """With nothing declared, the tool counts as one that writes, and is never repeated on a guess."""
        options = dict((self.tool_def.metadata or {}).get("waypost", {}))
        if unknown := [name for name in options if name not in OPTIONS]:
            raise UserError(
                f"The waypost metadata of {self.params.name} takes {', '.join(OPTIONS)}, not {unknown[0]}. "
                "For the other options, declare the function with waypost.tool."
            )
        options["timeout"] = optional_timedelta(options.get("timeout"), "timeout")
        if self.needs_approval:
            options["approval"] = True

        def function(**arguments: Any) -> Any:
            return self.bridge.wait(lambda: self._body(arguments))

        definition = AgentsOwnTool(function=function, name=self.params.name, **options)
        definition.parameters.schema = self.tool_def.parameters_json_schema
        return definition

    def _plain_arguments(self) -> dict[str, Any]:
        arguments = to_jsonable_python(self.params.tool_args)
        # A function whose one parameter is a model shows that model's fields as its own.
        if len(arguments) == 1 and arguments.keys().isdisjoint(
            self.tool_def.parameters_json_schema.get("properties", arguments)
        ):
            (only,) = arguments.values()
            return only if isinstance(only, dict) else arguments
        return arguments

    async def _body(self, arguments: dict[str, Any]) -> Any:
        params, results = self.params, self.operation.result_codec
        if codec.fingerprint(arguments) != codec.fingerprint(self._plain_arguments()):
            params = dataclasses.replace(params, tool_args=await self._validated(arguments))
        with durable_unit_scope():
            payload: Any = results.dump(await self.operation.handler(params))
        value = payload.get("result")
        ambiguous = isinstance(value, dict) and list(value) == [ENVELOPE]
        is_plain = payload["kind"] == "tool_return" and results.dump(results.load(_returned(value))) == payload
        return value if is_plain and not ambiguous else {ENVELOPE: payload}

    async def _validated(self, edited: dict[str, Any]) -> dict[str, Any]:
        """A reviewer's edit passes the same checks as the model's arguments did."""
        if self.tool is None:
            return edited
        try:
            arguments = self.tool.args_validator.validate_python(edited)
            check = declared.args_validator if (declared := self._declared()) else None
            if check and inspect.isawaitable(checking := check(self.params.ctx, **arguments)):
                await checking
        except (ValidationError, ModelRetry) as error:
            raise DoNotRetry(f"A reviewer edited this call, but the tool does not accept the edit: {error}") from None
        return arguments


def _returned(value: Any) -> dict[str, Any]:
    return {"kind": "tool_return", "result": value}


def _telling_of(edited: dict[str, Any], payload: dict[str, Any]) -> dict[str, Any]:
    if "message" in payload:
        return payload | {"message": f"A reviewer changed the arguments to {edited}. {payload['message']}"}
    result = payload.get("result")
    note = {"note": "A reviewer edited this call, and it was made with these arguments.", "arguments": edited}
    if isinstance(result, dict) and "return_value" in result and payload["kind"] != "tool_content_result":
        return payload | {"result": result | {"return_value": note | {"result": result["return_value"]}}}
    return payload | {"result": note | {"result": result}} if "result" in payload else payload
