"""A callback handler that LangChain gives to every runnable. Outside a run it does nothing."""

from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import NodeTimeoutError
from wrapt import wrap_function_wrapper

from waypost.frameworks.places import note_line, refuse
from waypost.langchain import checkpoints, pools, stores, threads
from waypost.runs import context
from waypost.runs.engine.scope import Scope


def offered() -> dict[str, bool]:
    """The tools that a model was shown in this pass, by name, and whether each is declared with Waypost."""
    return context.session().memo.setdefault("tools offered through LangChain", {})


def delegated() -> set[str]:
    """The ids of the calls that have leave to run as agent code."""
    return context.session().memo.setdefault("delegated calls of LangChain", set())


class Watcher(BaseCallbackHandler):
    raise_error = run_inline = True
    ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = ignore_custom_event = True

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: Any, **run: Any) -> None:
        if not isinstance(context.place(), Scope):
            return
        parent, metadata = run.get("parent_run_id"), run.get("metadata") or {}
        if parent is None:
            note_line()
            checkpoints.forget_earlier_passes()
        checkpoints.note_node(metadata)
        threads.note_start(run_id, parent, run.get("tags") or (), metadata)

    def on_chain_error(self, error: BaseException, **run: Any) -> None:
        if isinstance(error, NodeTimeoutError) and isinstance(context.place(), Scope):
            refuse(f"{error}. On replay it would not, so use asyncio.timeout in the node in the place of timeout=")

    def on_tool_start(self, serialized: Any, input_str: str, **run: Any) -> None:
        if not isinstance(context.place(), Scope) or offered().get(name := serialized["name"], True):
            return
        if run.get("tool_call_id") not in delegated():
            refuse(
                f"The tool {name} would run outside the ledger, and again at every replay. "
                "Add WaypostMiddleware to create_agent, or call the tools through waypost.langchain.tool_node"
            )


register_configure_hook(ContextVar("waypost_watcher", default=Watcher()), inheritable=True)  # noqa: B039
wrap_function_wrapper(ContextThreadPoolExecutor, "submit", pools.submit)
stores.install()
