"""Sends a pydantic-ai tool call through Waypost's permissions, approvals and effect ledger."""

import dataclasses
import json
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry
from pydantic_ai.durable_exec import DurableOperation, durable_unit_scope
from pydantic_ai.exceptions import ToolFailed, UserError
from pydantic_ai.messages import ModelResponse, ToolCallPart

from waypost._building import last_call, recorded
from waypost.pydantic_ai.arguments import Unfaithful, flattened, rebuilt, shown
from waypost.pydantic_ai.attempts import Attempt, declared_with_waypost
from waypost.pydantic_ai.bridge import Bridge
from waypost.pydantic_ai.refusals import rule_naming, waypost_options
from waypost.runs import codec, context
from waypost.runs.declarations.definitions import definition_of
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.durations import optional_timedelta
from waypost.runs.errors import DoNotRetry, Rejected, Skip, StepFailed, TimedOut
from waypost.runs.models import Reason
from waypost.tools.definitions import UNREGISTERED, ToolDefinition
from waypost.tools.effects import calling
from waypost.tools.effects.action import Action

OPTIONS = ("read_only", "repeatable", "approval", "timeout", "retry")
# Marks a result that is more than a value, such as a request to retry. A plain value is stored as itself.
ENVELOPE = "pydantic_ai"

# The call that pydantic-ai is carrying out, as it was asked for: with its prefix, and before any renaming is undone.
asked_call: ContextVar[ToolCallPart | None] = ContextVar("waypost_asked_call", default=None)


class AgentsOwnTool(ToolDefinition):
    ledger_version = UNREGISTERED


@dataclass
class ToolCall:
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
        self.schema = self.tool_def.parameters_json_schema
        self.declared = declared_with_waypost(self.tool)
        self.bridge = Bridge(f"The tool {self.name}")

    async def make(self) -> Any:
        try:
            value, edited = await self.bridge.run(self._call_declared if self.declared else self._call_own)
        except Rejected as error:
            raise ToolFailed(
                f"A reviewer rejected this call, so it was not made. Their reason: {error.reason}"
            ) from None
        except (StepFailed, TimedOut, Skip) as error:
            raise ToolFailed(str(error)) from None
        wrapped = isinstance(value, dict) and list(value) == [ENVELOPE]
        payload = value[ENVELOPE] if wrapped else _returned(value)
        return self.operation.result_codec.load(_telling_of(edited, payload) if edited else payload)

    def _call_own(self) -> tuple[Any, Any]:
        value = calling.call_tool(self.bridge.scope, self._definition(), self._shown(), self._given(), self._vet)
        return value, recorded([key := last_call()])[key].edited

    def _call_declared(self) -> tuple[Any, Any]:
        definition, function = self.declared, self.tool.call_func.__self__.function
        if definition_of(getattr(function, "__wrapped__", None)):
            raise UserError(f"A decorator around {definition} would be skipped. Put it below Waypost's own.")
        if self.needs_approval or waypost_options(self.tool_def).get("approval"):
            raise UserError(f"{definition} is Waypost's, so it asks for approval through @tool(approval=) alone.")
        if isinstance(definition, ToolDefinition):
            arguments = definition.parameters.bind((), self.params.tool_args)
            calling.call_tool(self.bridge.scope, definition, arguments, self._given(), self._vet)
        else:
            function(**self.params.tool_args)
        call = recorded([key := last_call()])[key]
        return call.json, call.edited

    def _shown(self) -> Arguments:
        return shown(flattened(self.params.tool_args, self.schema))

    def _given(self) -> dict[str, Any] | None:
        """The arguments as the model wrote them. pydantic-ai builds its objects from these anew at each replay."""
        ctx = self.params.ctx
        said = next((one for one in reversed(ctx.messages) if isinstance(one, ModelResponse)), None)
        found = [part for part in (said.tool_calls if said else ()) if part.tool_call_id == ctx.tool_call_id]
        return found[0].args_as_dict() if self.by_model and len(found) == 1 else None

    def _definition(self) -> ToolDefinition:
        """With nothing declared, the tool counts as one that writes, and is never repeated on a guess."""
        options = waypost_options(self.tool_def)
        if unknown := [name for name in options if name not in OPTIONS]:
            raise UserError(
                f"The waypost metadata of {self.name} takes {', '.join(OPTIONS)}, not {unknown[0]}. "
                "For the other options, declare the function with waypost.tool."
            )
        options["timeout"] = optional_timedelta(options.get("timeout"), "timeout")
        if self.needs_approval:
            options["approval"] = True

        def function(**arguments: Any) -> Any:
            return self.bridge.wait(lambda: self._body(arguments, writes=not options.get("read_only")))

        definition = AgentsOwnTool(function=function, name=self.name, **options)
        definition.parameters.schema = self.schema
        return definition

    def _vet(self, action: Action) -> None:
        """Before the intent, so that a call which is turned down leaves no effect and starts no fallback."""
        call = action.step
        if self.name != action.tool.name and (rule := rule_naming(call.session, self.name)):
            call.wait(
                Reason.ERROR,
                f"Rule {rule} names {self.name}, but that is only what the model calls {action.tool}. "
                f"An admin must make the rule name {action.tool.name}. Then resume.",
            )
        try:
            with context.entered(context.InCall(call.session, f"the validation of {call}")):
                self.bridge.wait(lambda: self._check(action.arguments))
        except (Unfaithful, ValidationError, ModelRetry, ToolFailed, CallDeferred) as error:
            message = f"This call was not made, because the tool does not accept it as the reviewer left it. {error}"
            call.fail(StepFailed(message, step=call.key, error_type=type(error).__name__))
            call.conclude()

    async def _check(self, approved: Arguments) -> None:
        """A reviewer's edit passes the same checks as the model's arguments did."""
        arguments = approved if self.declared else self._objects(approved)
        if self.tool and self.tool.args_validator_func and arguments != self.params.tool_args:
            with durable_unit_scope(), suppress(ApprovalRequired):
                ctx = dataclasses.replace(self.params.ctx, tool_call_approved=True)
                await self.tool.args_validator_func(ctx, **arguments)

    def _objects(self, arguments: Arguments) -> Arguments:
        """What the tool gets, for arguments as the ledger has them."""
        if codec.fingerprint(arguments) == codec.fingerprint(self._shown()):
            return self.params.tool_args
        if self.tool is None:
            return arguments

        def validate(plain: Any) -> Arguments:
            return self.tool.args_validator.validate_json(json.dumps(plain), context=self.params.ctx.validation_context)

        return rebuilt(self.params.tool_args, self._given(), arguments, self.schema, validate)

    async def _body(self, arguments: Arguments, *, writes: bool) -> Any:
        try:
            params = dataclasses.replace(self.params, tool_args=self._objects(arguments))
        except Unfaithful as error:
            raise DoNotRetry(f"The tool does not accept the arguments that were recorded. {error}") from None
        payload = await Attempt(self.operation, writes).make(params)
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
    note = {"note": "A reviewer edited this call, and it was made with these arguments.", "arguments": edited}
    if isinstance(result, dict) and "return_value" in result and payload["kind"] != "tool_content_result":
        return payload | {"result": result | {"return_value": note | {"result": result["return_value"]}}}
    return payload | {"result": note | {"result": result}} if "result" in payload else payload
