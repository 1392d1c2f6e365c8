"""Without asyncio, LangChain runs tools, parallel nodes and batches in a pool of threads, in no fixed order.

So a call that is made there gets a scope that is named after the branches that lead to it.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from langchain_core.runnables import ensure_config

from waypost.frameworks.places import refuse, step_name
from waypost.langchain import reruns
from waypost.runs import awaiting, codec, context
from waypost.runs.engine.coroutines.threads import Threads
from waypost.runs.engine.scope import Scope

T = TypeVar("T")

KEY = "graph#0"
DOUBT = "holds the actions of branches that have not started"
BLOCKS_LOOP = "A graph's invoke or stream was called in async code, where it would hold up every task. Await ainvoke"

# How long a new tool call waits for the branches beside it to take up their recorded ones.
START_SECONDS = 5

_entering = threading.Condition()


class Branch(NamedTuple):
    # Of all the branches that start together.
    fork: str
    # A number, or a name from the user's code.
    name: int | str


# One of a batch, say. Nothing tells it from the others but what it asks for.
NAMELESS = Branch("batch", "")


class _Runnable(NamedTuple):
    # Of the graph's task that it is part of.
    namespace: str = ""
    # None on a thread that has a scope of its own.
    thread: int | None = None
    branches: tuple[Branch, ...] = ()


def _started() -> dict[UUID | None, _Runnable]:
    return context.session().memo.setdefault("LangChain's runnables", {})


def note_start(run: UUID, parent: UUID | None, tags: Sequence[str], metadata: Mapping[str, Any]) -> None:
    namespace, branch = metadata.get("langgraph_checkpoint_ns", ""), _keyed(tags)
    if namespace != _started().get(parent, _Runnable()).namespace and "langgraph_path" in metadata:
        reruns.note_start(namespace)
        step, (_, name, *call) = metadata["langgraph_step"], metadata["langgraph_path"]
        # A checkpointer's steps count on from earlier runs.
        first = context.session().memo.setdefault("first steps of graphs", {}).setdefault(parent, step)
        branch = Branch(str(step - first), name if isinstance(name, int | str) else call[0])
    where = (threading.get_ident(), _branches(parent, branch)) if context.is_in_other_thread() else (None, ())
    _started()[run] = _Runnable(namespace, *where)


def _keyed(tags: Sequence[str]) -> Branch:
    return next((Branch("map", tag.removeprefix("map:key:")) for tag in tags if tag.startswith("map:key:")), NAMELESS)


def _branches(parent: UUID | None, own: Branch) -> tuple[Branch, ...]:
    _, thread, outer = _started().get(parent, _Runnable())
    return outer if thread == threading.get_ident() else (*outer, own)


@awaiting.off_loop
def plainly(work: Callable[[Scope], T], what: Any, *, own: Branch = NAMELESS, run: Any = None) -> T:
    """`what` tells the call from others in a batch. `run` is LangChain's manager of the call, if it has one."""
    scope, starters = context.scope("A call of LangChain's"), context.starters()
    if not context.is_in_other_thread():
        _Fork.join(scope)
        return work(scope)
    if starters.hold_a_loop:
        refuse(BLOCKS_LOOP)
    if starters.scopes and starters.scopes[0] is scope:
        scope = starters.scopes[1]
    parent = getattr(run or ensure_config().get("callbacks"), "parent_run_id", None)
    branches = _branches(parent, _keyed(run.tags) if run else own)
    if NAMELESS in branches:
        nameless = NAMELESS._replace(name=codec.fingerprint([branches, what])[2:14])
        branches = (*branches[: branches.index(NAMELESS)], nameless)
    with _entering:
        for branch in branches:
            scope = _Fork.at(scope, branch.fork).enter(branch.name)
        _entering.notify_all()
        if own is not NAMELESS:
            _entering.wait_for(
                lambda: not any(one.unvisited for one in scope.lineage() if DOUBT in one.memo), START_SECONDS
            )
        threads, turn = Threads.of(scope.session), scope.memo.setdefault("turn", threading.Lock())
    with turn, threads.as_guest(starters.threads), context.entered(scope):
        try:
            _Fork.join(scope)
            return work(scope)
        finally:
            scope.wind_up()


class _Fork:
    """While its branches run, the recorded actions of one are not missing for its being slower than another."""

    def __init__(self, outer: Scope, name: str) -> None:
        self._outer, self.name = outer, name
        self._start = f"{outer.prefix}{KEY}[{name}:"
        self._entered: dict[int | str, Scope] = {}
        self._doubt = Scope(outer.session, self._start, outer)
        self._doubt.memo[DOUBT] = True
        _move(outer.unvisited, self._doubt.unvisited, self._start)

    @classmethod
    def at(cls, outer: Scope, name: str) -> "_Fork":
        if "fork" not in outer.memo:
            outer.order.made.append(outer.prefix + KEY)
        if (fork := outer.memo.get("fork")) is None or fork.name != name:
            cls.join(outer)
            fork = outer.memo["fork"] = cls(outer, name)
            outer.memo.setdefault("wind up", []).append(fork._close)
        return fork

    @staticmethod
    def join(outer: Scope) -> None:
        if fork := outer.memo.get("fork"):
            outer.memo["fork"] = None
            fork._close()

    def enter(self, name: int | str) -> Scope:
        if name in self._entered:
            return self._entered[name]
        outer, prefix = self._outer, f"{self._start}{_label(name)}]/"
        known = outer.session.memo.setdefault("scopes of branches", {})
        scope = self._entered[name] = known.setdefault(prefix, Scope(outer.session, prefix, outer))
        _move(self._doubt.unvisited, scope.unvisited, prefix)
        # A name with no recorded action may be a new one for a branch that has some, and would repeat them.
        scope.parent = outer if isinstance(name, int) or scope.unvisited else self._doubt
        return scope

    def _close(self) -> None:
        if self._outer.memo.get("fork") is self:
            self._outer.memo["fork"] = None
        for scope in list(self._entered.values()):
            scope.wind_up()
            _move(scope.unvisited, self._outer.unvisited)
        _move(self._doubt.unvisited, self._outer.unvisited)
        self._entered.clear()


def _label(name: int | str) -> str:
    plain = step_name(str(name))
    return plain if plain == str(name) else codec.fingerprint(name)[2:14]


def _move(source: set[str], target: set[str], prefix: str = "") -> None:
    keys = {key for key in list(source) if key.startswith(prefix)}
    target |= keys
    source -= keys
