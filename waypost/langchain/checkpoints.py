"""LangGraph's checkpointer outlives a pass, so replay would start from where the last pass stopped."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.runnables import ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Overwrite

from waypost.frameworks.places import refuse
from waypost.langchain import values
from waypost.runs import context
from waypost.runs.declarations.definitions import StepDefinition
from waypost.runs.engine import steps
from waypost.runs.engine.scope import Scope

EMPTIABLE = (int, float, bool, str, list, dict, set, tuple)

# By saver and thread: the mark of the pass that last used it.
_users: WeakKeyDictionary[Any, dict[Any, object]] = WeakKeyDictionary()


def require_fit(*, pinned: bool = False) -> Any:
    """The saver, if there is one. Unless its thread's state is pinned, no other pass may have left any there."""
    configured = ensure_config().get("configurable", {})
    saver = next((one for one in configured.values() if isinstance(one, BaseCheckpointSaver)), None)
    if saver is None:
        return None
    if not isinstance(saver, InMemorySaver):
        refuse(
            f"The graph's checkpointer, {type(saver).__name__}, would be written again at every replay. "
            "The run's journal keeps the graph's progress, so leave it out, or use an InMemorySaver"
        )
    this_pass = context.session().memo.setdefault("mark of this pass", object())
    users, thread = _users.setdefault(saver, {}), configured.get("thread_id")
    if users.setdefault(thread, this_pass) is not this_pass and not pinned:
        refuse(
            f"The graph's InMemorySaver still holds the thread {thread} from an earlier replay or run. "
            "Make the saver inside the @agent's function"
        )
    users[thread] = this_pass
    return saver


def pinning(state: dict[str, Any]) -> Callable[[Scope], dict[str, Any] | None] | None:
    """Work that records an agent's first state, and on replay gives the update that brings that state back."""
    if require_fit(pinned=True) is None:
        return None
    step = StepDefinition(function=lambda: values.storable(dict(state)), name="langchain.state")

    def pin(scope: Scope) -> dict[str, Any]:
        first = values.restored(steps.call_step(scope, step, {}))
        # A key cannot be unset.
        later = {name: type(value)() if type(value) in EMPTIABLE else None for name, value in state.items()}
        return {name: Overwrite(value) for name, value in (later | first).items()}

    return pin
