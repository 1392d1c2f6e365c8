"""Replay skips finished calls, so it would miss what they put in a graph's InMemoryStore. Reading one is harmless."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import ensure_config
from langgraph.runtime import Runtime
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from wrapt import wrap_function_wrapper

from waypost.frameworks.places import refuse
from waypost.runs import context


def install() -> None:
    for name in ("batch", "abatch"):
        wrap_function_wrapper(InMemoryStore, name, _batch)


def _batch(wrapped: Callable[..., Any], store: InMemoryStore, args: Any, kwargs: Any) -> Any:
    operations, here = list(args[0] if args else kwargs["ops"]), context.place()
    writes = any(isinstance(one, PutOp) for one in operations)
    if writes and isinstance(here, context.InCall) and here.session and _is_the_graphs(store):
        refuse(
            f"What {here.label} writes to the graph's InMemoryStore would be lost at a replay or on another worker. "
            "Use a store in a database, or keep the values in the graph's state"
        )
    return wrapped(operations)


def _is_the_graphs(store: InMemoryStore) -> bool:
    configured = ensure_config().get("configurable", {}).values()
    return any(isinstance(one, Runtime) and one.store is store for one in configured)
