"""Without asyncio, LangGraph runs tools and parallel nodes in a pool of threads, which start in no fixed order.

So a call that is made there gets a scope that is named after what it is.
"""

import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import ensure_config

from waypost.frameworks.places import refuse
from waypost.runs import awaiting, codec, context
from waypost.runs.engine.coroutines.threads import Threads
from waypost.runs.engine.scope import Scope

T = TypeVar("T")

KEY = "graph#0"
BLOCKS_LOOP = "A graph's invoke or stream was called in async code, where it would hold up every task. Await ainvoke"

_lock = threading.Lock()


@awaiting.off_loop
def plainly(work: Callable[[Scope], T], what: Any = None, beside: Iterable[Any] = ()) -> T:
    """`beside` names the calls that start with it. Their recorded actions are not missing for being slower."""
    outer, starters = context.scope("A call of LangChain's"), context.starters()
    if not context.is_in_other_thread():
        return work(outer)
    if starters.hold_a_loop:
        refuse(BLOCKS_LOOP)
    if starters.scopes and starters.scopes[0] is outer:
        outer = starters.scopes[1]
    with _lock:
        threads, (scope, turn) = Threads.of(outer.session), _scope(outer, what)
        for other in beside:
            _scope(outer, other)
    try:
        with turn, threads.as_guest(starters.threads), context.entered(scope):
            return work(scope)
    finally:
        with _lock:
            scope.wind_up()
            outer.unvisited |= scope.unvisited


def _scope(outer: Scope, what: Any) -> tuple[Scope, threading.Lock]:
    label = codec.fingerprint(what)[2:14]
    known = outer.session.memo.setdefault("scopes of LangGraph's threads", {})
    (fresh,) = outer.nest(outer.prefix + KEY, [label])
    scope, turn = known.setdefault(fresh.prefix, (fresh, threading.Lock()))
    scope.unvisited |= fresh.unvisited
    if KEY not in outer.memo:
        outer.memo[KEY] = True
        outer.order.made.append(outer.prefix + KEY)
    return scope, turn


def node() -> Any:
    """Which of the graph's parallel tasks this is."""
    return str(ensure_config().get("metadata", {}).get("langgraph_path"))


def names_in_turn(request: Any) -> tuple[Any, list[Any]]:
    """For this tool call, and for all that the model asked for with it.

    A name holds as little of the model's wording as it can, so that crashtest can compare two runs call by call.
    """
    state, metadata = request.state, ensure_config().get("metadata", {})
    found = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    messages = found if isinstance(found, list) else []
    turn: list[Any] = next((one.tool_calls for one in reversed(messages) if isinstance(one, AIMessage)), [])
    conversation = [
        metadata.get("langgraph_node"),
        [str(one.text) for one in messages if isinstance(one, HumanMessage)],
    ]
    # Subgraphs that run side by side may have all the rest in common.
    is_nested = "|" in metadata.get("langgraph_checkpoint_ns", "")
    names = {
        call["id"]: [conversation, place, call["name"], call["args"] if is_nested else None]
        for place, call in enumerate(turn)
    }
    return names.get(request.tool_call["id"], request.tool_call["id"]), list(names.values())
