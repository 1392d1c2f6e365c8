"""The middleware that a user adds to `create_agent`.

It only swaps the model and the tool of a request, and lets the request go on. So wherever it stands in the list, no
other middleware comes between a tool and the ledger, where it could retry a write or report it as failed.
"""

from collections.abc import Callable, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langgraph.prebuilt import ToolNode

from waypost.frameworks.conversation import SETTINGS, settings_from
from waypost.frameworks.places import refuse, require_model_name, scope_for
from waypost.langchain import checkpoints
from waypost.langchain.model import DELEGATE, WaypostChatModel
from waypost.langchain.threads import BLOCKS_LOOP, plainly
from waypost.langchain.tools import DurableTool, conversation_in
from waypost.langchain.watcher import offered
from waypost.runs import awaiting
from waypost.runs.engine import coroutines

Handler = Callable[[Any], Any]


class WaypostMiddleware(AgentMiddleware[Any, Any, Any]):
    """Inside a Waypost run, the agent's requests and tool calls are journaled, budgeted and approved.

    `model` names the Waypost model that answers there. Outside a run the middleware does nothing.
    """

    def __init__(self, model: str = "default", *, stream: bool = False) -> None:
        require_model_name(model)
        self._entry, self._streams = model, stream

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        if _in_run() and awaiting.running_loop():
            refuse(BLOCKS_LOOP)
        return plainly(pin, conversation_in(state)) if _in_run() and (pin := checkpoints.pinning(state)) else None

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await coroutines.call(pin) if _in_run() and (pin := checkpoints.pinning(state)) else None

    def wrap_model_call(self, request: Any, handler: Handler) -> Any:
        return handler(self._served(request))

    async def awrap_model_call(self, request: Any, handler: Handler) -> Any:
        return await handler(self._served(request))

    def wrap_tool_call(self, request: Any, handler: Handler) -> Any:
        return handler(_recorded(request))

    async def awrap_tool_call(self, request: Any, handler: Handler) -> Any:
        return await handler(_recorded(request))

    def _served(self, request: Any) -> Any:
        if not _in_run():
            return request
        checkpoints.confirm_pinned(request.state)
        if isinstance(request.model, WaypostChatModel):
            return (
                request.override(model=request.model.model_copy(update={"streams": True})) if self._streams else request
            )
        settings = settings_from({name: getattr(request.model, name, None) for name in SETTINGS})
        return request.override(model=WaypostChatModel(entry=self._entry, settings=settings, streams=self._streams))


def tool_node(tools: Sequence[Any], **options: Any) -> ToolNode:
    """A `ToolNode` for a graph of your own, whose calls go through the ledger."""
    middleware = WaypostMiddleware()
    return ToolNode(
        tools, wrap_tool_call=middleware.wrap_tool_call, awrap_tool_call=middleware.awrap_tool_call, **options
    )


def _in_run() -> bool:
    return scope_for("A LangChain agent", DELEGATE) is not None


def _recorded(request: Any) -> Any:
    if not _in_run():
        return request
    checkpoints.require_fit()
    if request.tool is not None:
        return request.override(tool=DurableTool(request.tool, request))
    if (name := request.tool_call["name"]) in offered():
        refuse(f"The tool {name} is supplied by a later middleware, unrecorded. Put WaypostMiddleware last in the list")
    return request
