"""The capability that a user adds to an Agent."""

import os
from copy import copy
from dataclasses import replace
from typing import Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext
from pydantic_ai.durable_exec import JSON_CODEC, BaseDurabilityCapability, DurabilityEngineSpec
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model
from pydantic_ai.toolsets import AbstractToolset, ExternalToolset, WrapperToolset

import waypost
from waypost.frameworks.places import require_model_name, step_name
from waypost.frameworks.tool_calls import rule_naming
from waypost.pydantic_ai.attempts import watch_if_dynamic
from waypost.pydantic_ai.backend import Backend, awaiting_approval
from waypost.pydantic_ai.refusals import refuse_output_function, waypost_options
from waypost.pydantic_ai.serving import NoModel, WaypostModel
from waypost.pydantic_ai.tool_calls import asked_call
from waypost.runs import context
from waypost.runs.engine import coroutines
from waypost.runs.engine.interrupts import Interrupt
from waypost.runs.engine.scope import Scope

NO_MODEL = "waypost"

# With its banner, a first run at a terminal checks for updates and writes a cache file, which the guard would block.
os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")


class WaypostDurability(BaseDurabilityCapability[Any]):
    """Inside a Waypost run, the Agent's requests and tool calls are journaled, budgeted and approved.

    `model` names the Waypost model that answers there. Outside a run the capability does nothing.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="Waypost",
        durable_unit_noun="step",
        durable_container_noun="run",
        codec=JSON_CODEC,
        # A call's key counts the calls of its name, so their order must be the same on replay.
        steps_identified_by_start_order=True,
        toolset_lifecycles={"function": "enter-always", "mcp": "enter-in-durable-unit", "dynamic": "enter-never"},
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        control_flow_error_types=(Interrupt,),
    )

    def __init__(self, *, model: str = "default", name: str | None = None, stream: bool = False) -> None:
        require_model_name(model, UserError)
        super().__init__(models={NO_MODEL: NoModel()}, name=name)
        self._entry, self._streams = model, stream
        # By id. The backend adds each as pydantic-ai binds it.
        self._journaled_toolsets: set[str] = set()

    def for_agent(self, agent: Any) -> Any:
        own = copy(self)
        own._journaled_toolsets = set()
        for toolset in agent.toolsets:
            toolset.apply(watch_if_dynamic)
        return super(WaypostDurability, own).for_agent(agent)

    @property
    def in_durable_context(self) -> bool:
        return isinstance(context.place(), Scope)

    def get_durable_operation_backend(self) -> Backend:
        return Backend(self.name, self._journaled_toolsets)

    def get_model(self) -> Any:
        return NO_MODEL if self.agent is None or self.agent.model is None else None

    def get_wrapper_model(self, model: Model) -> Model | None:
        if not (self.in_durable_context and self.in_durable_unit):
            return None
        return WaypostModel(model, self._entry, step_name(f"{self.name}.request"), self._streams)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        if not self.in_durable_context:
            return super().get_wrapper_toolset(toolset)
        durable = super().get_wrapper_toolset(toolset.visit_and_replace(self._marked))
        toolset.apply(self._require_journaled)
        return durable

    def _marked(self, leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """A tool under a prefix or another name would not say which toolset carries it out."""
        if leaf.id not in self._journaled_toolsets:
            return leaf
        return leaf.prepared(lambda ctx, tools: [replace(tool, toolset_id=leaf.id) for tool in tools])

    def _require_journaled(self, leaf: AbstractToolset[Any]) -> None:
        if leaf.id not in self._journaled_toolsets and not isinstance(leaf, ExternalToolset | WrapperToolset):
            raise UserError(
                f"Waypost cannot journal the calls of {type(leaf).__name__}, so replay would repeat them. "
                "Offer its tools through a FunctionToolset."
            )

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        # Inside a step or tool its requests would pass the budget by.
        if (scope := context.scope_or_none(f"The agent {self.name}")) is None:
            return await super().wrap_run(ctx, handler=handler)
        token = awaiting_approval.set(set())
        try:
            with coroutines.one_scope(self._scope_of_release_one(scope)):
                return await super().wrap_run(ctx, handler=handler)
        finally:
            awaiting_approval.reset(token)

    def _scope_of_release_one(self, scope: Scope) -> Scope | None:
        """0.1.0 gave tasks no scope of their own, and its records no position."""
        if not (outer := scope.parent) or not outer.has_loop or not scope.has_loop:
            return None
        name = step_name(f"{self.name}.request")
        saved = scope.session.saved.get(f"{outer.prefix}{name}#{outer.counts.get(name, 0)}")
        return outer if saved and saved.finished and saved.position is None else None

    async def prepare_tools(self, ctx: RunContext[Any], tool_defs: list[Any]) -> list[Any]:
        """A tool that is agent code may make any number of calls. Run alone, it always gives them the same keys."""
        prepared = await super().prepare_tools(ctx, tool_defs)
        if not self.in_durable_context:
            return prepared
        return [replace(tool, sequential=True) if tool.durable is False else tool for tool in prepared]

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: Any, output: Any) -> Any:
        if self.in_durable_context:
            refuse_output_function(output_context)
        return output

    async def before_tool_execute(self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any) -> Any:
        if self.in_durable_context and tool_def.durable is False:
            rule = await coroutines.call(lambda scope: rule_naming(scope.session, call.tool_name))
            if rule or waypost_options(tool_def).get("approval"):
                raise UserError(
                    f"{f'Rule {rule}' if rule else 'Its metadata'} asks for approval of {call.tool_name}, "
                    "but with durable=False that tool is agent code, which Waypost cannot hold."
                )
        return args

    async def wrap_tool_execute(self, ctx: RunContext[Any], *, call: Any, **rest: Any) -> Any:
        token = asked_call.set(call)
        try:
            return await super().wrap_tool_execute(ctx, call=call, **rest)
        finally:
            asked_call.reset(token)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Lets calls that need approval go on to Waypost's own gate, but only those that are sure to reach it."""
        if not self.in_durable_context or ctx.tool_manager is None:
            return None
        gated = [
            call.tool_call_id
            for call in requests.approvals
            if (tool := ctx.tool_manager.get_tool_def(call.tool_name))
            and tool.toolset_id in self._journaled_toolsets
            and tool.durable is not False
        ]
        awaiting_approval.get().update(gated)
        return DeferredToolResults(approvals=dict.fromkeys(gated, True))

    async def durable_sleep(self, seconds: float) -> None:
        await coroutines.call(lambda _: waypost.sleep(seconds))
