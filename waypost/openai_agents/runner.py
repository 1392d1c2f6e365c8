"""Starts the SDK's own Runner with Waypost's model, tools and session.

A guardrail or a tool starts further runs with `Runner.run`, and the SDK has no hook that reaches those. So that and
`get_all_tools` are wrapped. Outside `run` the wrappers do nothing, and the model refuses a tool that they missed.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from agents import Agent, AgentBase, RunConfig, Runner, RunResult, RunResultStreaming
from wrapt import wrap_function_wrapper

from waypost.frameworks.places import note_line, refuse, require_model_name, scope_for
from waypost.openai_agents.model import WaypostModel
from waypost.openai_agents.sessions import RecordedSession
from waypost.openai_agents.tools import durable
from waypost.runs import awaiting
from waypost.runs.engine import coroutines

DELEGATE = "Run it from the agent's own code, through as_tool, or from a tool with @tool_options(durable=False)"

# That of the innermost run.
_model: ContextVar[WaypostModel | None] = ContextVar("waypost_openai_model", default=None)


async def run(
    agent: Agent[Any], input: Any, *, model: str = "default", stream: bool = False, **options: Any
) -> RunResult:
    """`Runner.run`, with each request and tool call journaled, budgeted and approved.

    `model` names the Waypost model that answers for every agent. Outside a Waypost run this is `Runner.run` itself.
    """
    with _starting(agent, model, stream):
        return await Runner.run(agent, input, **options)


def run_sync(
    agent: Agent[Any], input: Any, *, model: str = "default", stream: bool = False, **options: Any
) -> RunResult:
    """`run`, for an agent that is not async."""
    with _starting(agent, model, stream):
        if _model.get() is None or awaiting.running_loop():
            return Runner.run_sync(agent, input, **options)
        return coroutines.run(Runner.run(agent, input, **options))


def run_streamed(agent: Agent[Any], input: Any, *, model: str = "default", **options: Any) -> RunResultStreaming:
    """As `run` with `stream`. Among the SDK's own events an answer's text is one delta, once it is recorded."""
    with _starting(agent, model, stream=True):
        return Runner.run_streamed(agent, input, **options)


@contextmanager
def _starting(agent: Agent[Any], model: str, stream: bool) -> Iterator[None]:
    require_model_name(model)
    if scope_for(f"The agent {agent.name}", DELEGATE) is None:
        yield
        return
    note_line()
    # The SDK's tasks are its own affair, and the next version may start others.
    with coroutines.one_scope(), _serving(WaypostModel(model, next_run_streams=stream)):
        yield


@contextmanager
def _serving(model: WaypostModel) -> Iterator[WaypostModel]:
    token = _model.set(model)
    try:
        yield model
    finally:
        _model.reset(token)


@contextmanager
def _durably(options: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    if (outer := _model.get()) is None or scope_for("An agent", DELEGATE) is None:
        yield options
        return
    config, session = options.get("run_config") or {}, options.get("session")
    config = RunConfig(**config) if isinstance(config, dict) else config
    if config.sandbox or config.input_queue:
        refuse("What RunConfig's sandbox and input_queue do would be repeated or lost on replay. Leave them out")
    # The runs that it starts in turn, such as a guardrail's, are not for the reader.
    with _serving(WaypostModel(outer.entry, streams=outer.next_run_streams)) as model:
        # Its exporter would send OpenAI every prompt and result, whoever serves the model, and again at each replay.
        config = replace(config, model=model, tracing_disabled=True)
        yield {**options, "run_config": config, "session": None if session is None else RecordedSession.of(session)}


async def _run(wrapped: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with _durably(kwargs) as options:
        return await wrapped(*args, **options)


def _start(wrapped: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with _durably(kwargs) as options:
        return wrapped(*args, **options)


async def _all_tools(wrapped: Callable[..., Any], agent: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (model := _model.get()) is None:
        return await wrapped(*args, **kwargs)
    if agent.mcp_servers:
        refuse(
            f"The agent {agent.name} has mcp_servers, whose client reports a failed write as an answer. "
            "Put the tools of a waypost.connectors.McpServer in its tools"
        )
    model.asker = agent.name
    return [durable(tool) for tool in await wrapped(*args, **kwargs)]


wrap_function_wrapper(Runner, "run", _run)
wrap_function_wrapper(Runner, "run_sync", _start)
wrap_function_wrapper(Runner, "run_streamed", _start)
wrap_function_wrapper(AgentBase, "get_all_tools", _all_tools)
