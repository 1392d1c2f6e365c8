"""A stretch of sequential agent code: the agent itself, one branch of an `each`, one turn of a `loop`, or one task."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NoReturn, Protocol

from waypost.runs import blame, context, limits
from waypost.runs.engine.interrupts import Suspend
from waypost.runs.engine.order import Order
from waypost.runs.engine.session import Session
from waypost.runs.errors import UsageError
from waypost.runs.guard import writes
from waypost.runs.models.step import UNVISITED

FALLBACK_SCOPE = "[!fallback]/"
# In a session's memo: a framework's adapter that is to be told the name and key of each call.
ON_CALL = "on call"


def with_callers(key: str) -> list[str]:
    """The keys of the calls that fell back to this one, outermost first, and then its own."""
    return list(accumulate(key.split(FALLBACK_SCOPE), lambda outer, inner: outer + FALLBACK_SCOPE + inner))


class Awaited(Protocol):
    """The call of an asyncio task that the engine is making."""

    cancelled: Future[None]

    @property
    def is_in_order(self) -> bool: ...
    def reach(self, step: Any) -> None: ...
    def place(self, position: int) -> None: ...
    def missed(self, step: Any, keys: set[str]) -> set[str]: ...


@dataclass
class OpenBranches:
    """The branches of `first` that a loop carries from turn to turn. Each keeps the keys of the turn that began it."""

    prefixes: dict[str, str]
    # The prefixes of those that this pass has found waiting, and of those that have ended in this turn.
    entered: set[str] = field(default_factory=set)
    ended: list[str] = field(default_factory=list)


class Scope:
    on_write = staticmethod(writes.refuse_in_agent_code)

    def __init__(self, session: Session, prefix: str = "", parent: Scope | None = None) -> None:
        self.session = session
        self.prefix = prefix
        self.parent = parent
        self.suspended = False
        self.ended = False
        # Recorded tool calls that this scope must still come across before it may start a new one.
        self.unvisited: set[str] = set()
        # Set when replay is over here. Only a branch that runs beside others has one.
        self.caught_up: threading.Event | None = None
        self.last_key = ""
        # In a fallback: those of its parameters that get a secret argument.
        self.secret: tuple[str, ...] = ()
        self.order = Order(session, prefix)
        self.counts: dict[str, int] = {}
        self.call: Awaited | None = parent.call if parent else None
        self.is_view = False
        # In a turn of a loop.
        self.open_branches: OpenBranches | None = None
        # In a branch of `first`, whose wait holds up nothing around it.
        self.waits_alone = False
        # Whether its code may be running on an event loop.
        self.has_loop = False
        self.memo: dict[str, Any] = {}

    def next_key(self, name: str) -> str:
        if self.suspended or self.session.interrupt:
            self.check()
        if context.is_in_other_thread():
            self.refuse(f"calls {name} in a thread of its own", "Use each(concurrency=), or asyncio.to_thread")
        count = self.counts.get(name, 0)
        key = f"{self.prefix}{name}#{count}"
        if (
            (saved := self.session.saved.get(key))
            and saved.stored_marks
            and UNVISITED in saved.marks
            and saved.was_cancelled
        ):
            # An operator has accepted that the code no longer cancels it. It wrote nothing, so it is made anew.
            self.counts[name] = count + 1
            return self.next_key(name)
        if len(key.encode()) > limits.CALL_KEY_BYTES:
            raise UsageError(
                f"Branches and loops are nested too deep: a call's key may take {limits.CALL_KEY_BYTES:,} bytes."
            )
        self.counts[name] = count + 1
        self.last_key = key
        self.order.made.append(key)
        if tell := self.session.memo.get(ON_CALL):
            tell(name, key)
        return key

    def check(self) -> None:
        """A `finally` block that runs during a suspension must not get to make its calls."""
        self.session.check()
        if self.suspended:
            raise Suspend

    def refuse(self, what: str, fix: str) -> NoReturn:
        line = blame.called_at(self.session.agent.function)
        self.session.refuse(f"The agent's code{line} {what}, where it cannot be journaled. {fix}")

    def suspend(self) -> NoReturn:
        """The scopes around it cannot go on either, though their other branches can."""
        for scope in self.lineage():
            scope.suspended = True
            if scope.is_view or scope.waits_alone:
                break
        raise Suspend

    def lineage(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def unvisited_in_lineage(self) -> set[str]:
        """Without the recorded actions that other branches have taken over."""
        return set.union(*(one.unvisited for one in self.lineage()))

    def place_for_new_call(self) -> str:
        return next((scope.order.take_place() for scope in self.lineage() if scope.order.has_records), "")

    def nest(self, key: str, labels: list[str]) -> list[Scope]:
        """One inner scope per label. Each takes over the recorded tool calls that belong to it."""
        inner = {label: Scope(self.session, f"{key}[{label}]/", self) for label in labels}
        start = f"{key}["
        for recorded in [one for one in list(self.unvisited) if one.startswith(start)]:
            if owner := inner.get(recorded[len(start) :].partition("]")[0]):
                self.unvisited.remove(recorded)
                owner.unvisited.add(recorded)
        return list(inner.values())

    def beside(self, name: str, root: Scope) -> Scope:
        """For a task that this scope starts. All the tasks under `root` visit the recorded tool calls together."""
        number = self.counts[f"{name}[]"] = self.counts.get(f"{name}[]", -1) + 1
        self.order.made.append(key := f"{self.prefix}{name}#0")
        inner = Scope(self.session, f"{key}[{number}]/", root)
        inner.unvisited, inner.has_loop = root.unvisited, True
        return inner

    def view_for(self, call: Awaited) -> Scope:
        """This scope as one call sees it. The call may wait, or be tried twice, and leave the scope as it is."""
        view = object.__new__(Scope)
        own = {"counts": dict(self.counts), "memo": {}, "suspended": False, "has_loop": False, "is_view": True}
        vars(view).update(vars(self), call=call, **own)
        return view

    def follow(self, view: Scope) -> None:
        self.last_key = view.last_key
        for name, count in view.counts.items():
            self.counts[name] = max(count, self.counts.get(name, 0))

    def wind_up(self) -> None:
        """Ends the event loops that its code has left open."""
        for step in reversed(self.memo.pop("wind up", ())):
            step()

    def run(self, function: Callable[[], Any]) -> Any:
        """Runs code in this scope. A suspension counts even if that code caught it."""
        try:
            with context.entered(self):
                result = function()
        except BaseException:
            self._close()
            raise
        self._close()
        return result

    def _close(self) -> None:
        self.wind_up()
        self.ended = True
        self.check()
        self.order.check_removed()
        if self.parent:
            self.parent.unvisited |= self.unvisited
