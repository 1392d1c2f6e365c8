"""LangGraph's checkpointer outlives a pass, so replay would start from where the last pass stopped."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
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
MAKE_INSIDE = "Give each run a thread_id of its own, or make the saver inside the @agent's function"


class _Use(NamedTuple):
    run: Any
    # Stands for one pass.
    mark: object
    # Whether the thread holds nothing but what this run has put there.
    is_own: bool


# By saver and thread.
_uses: WeakKeyDictionary[Any, dict[Any, _Use]] = WeakKeyDictionary()


def _mark() -> object:
    return context.session().memo.setdefault("mark of this pass", object())


def forget_earlier_passes() -> None:
    """Before a graph loads its thread."""
    for saver, uses in list(_uses.items()):
        for thread, use in list(uses.items()):
            if use.is_own and use.run == context.session().run.id and use.mark is not _mark():
                saver.delete_thread(thread)
                del uses[thread]


def note_node(metadata: Mapping[str, Any]) -> None:
    if "langgraph_step" in metadata:
        _begun_here().setdefault(str(metadata.get("thread_id")), metadata["langgraph_step"] <= 1)


def _begun_here() -> dict[str, bool]:
    return context.session().memo.setdefault("threads of graphs", {})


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
    uses, thread = _uses.setdefault(saver, {}), str(configured.get("thread_id"))
    use = _Use(context.session().run.id, _mark(), _begun_here().get(thread, False))
    if uses.setdefault(thread, use).mark is not use.mark:
        if not pinned:
            refuse(f"The graph's InMemorySaver still holds the thread {thread} from before. {MAKE_INSIDE}")
        uses[thread] = use._replace(is_own=False)
    return saver


def pinning(state: dict[str, Any]) -> Callable[[Scope], dict[str, Any] | None] | None:
    """Work that records an agent's first state, and on replay gives the update that brings that state back."""
    if require_fit(pinned=True) is None:
        return None
    step = StepDefinition(function=lambda: values.storable(dict(state)), name="langchain.state")
    graph = _graph()

    def pin(scope: Scope) -> dict[str, Any]:
        first = values.restored(steps.call_step(scope, step, {}))
        # A key cannot be unset.
        later = {name: type(value)() if type(value) in EMPTIABLE else None for name, value in state.items()}
        changed = {name: value for name, value in (later | first).items() if state.get(name) != value}
        # Only a key with a reducer takes an Overwrite, and nothing public says which of the others have one.
        messages = {"messages": Overwrite(changed.pop("messages"))} if "messages" in changed else {}
        _unconfirmed()[graph] = changed
        return changed | messages

    return pin


def confirm_pinned(state: dict[str, Any]) -> None:
    for name, value in _unconfirmed().pop(_graph(), {}).items():
        if state.get(name) != value:
            refuse(f"The graph's InMemorySaver still holds {name} from an earlier replay. {MAKE_INSIDE}")


def _unconfirmed() -> dict[Any, dict[str, Any]]:
    return context.session().memo.setdefault("pinned states of graphs", {})


def _graph() -> tuple[Any, str]:
    configured = ensure_config().get("configurable", {})
    return configured.get("thread_id"), configured.get("checkpoint_ns", "").rpartition("|")[0]
