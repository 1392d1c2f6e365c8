"""A stretch of sequential agent code: the agent itself, one branch of an `each`, or one turn of a `loop`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from waypost.runs import context, limits
from waypost.runs.engine.interrupts import Suspend
from waypost.runs.engine.order import Order
from waypost.runs.engine.session import Session
from waypost.runs.errors import UsageError
from waypost.runs.guard import blame, writes

FALLBACK_SCOPE = "[!fallback]/"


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
        self._counts: dict[str, int] = {}

    def next_key(self, name: str) -> str:
        if self.suspended or self.session.interrupt:
            self.check()
        if context.is_in_other_thread():
            self.refuse(f"calls {name} in a thread of its own", "Use each(concurrency=)")
        count = self._counts.get(name, 0)
        key = f"{self.prefix}{name}#{count}"
        if len(key.encode()) > limits.CALL_KEY_BYTES:
            raise UsageError(
                f"Branches and loops are nested too deep: a call's key may take {limits.CALL_KEY_BYTES:,} bytes."
            )
        self._counts[name] = count + 1
        self.last_key = key
        self.order.made.append(key)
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
        raise Suspend

    def lineage(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def place_for_new_call(self) -> str:
        return next((scope.order.take_place() for scope in self.lineage() if scope.order.has_records), "")

    def nest(self, key: str, labels: list[str]) -> list[Scope]:
        """One inner scope per label. Each takes over the recorded tool calls that belong to it."""
        inner = {label: Scope(self.session, f"{key}[{label}]/", self) for label in labels}
        start = f"{key}["
        for recorded in [one for one in self.unvisited if one.startswith(start)]:
            if owner := inner.get(recorded[len(start) :].partition("]")[0]):
                self.unvisited.remove(recorded)
                owner.unvisited.add(recorded)
        return list(inner.values())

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
        self.ended = True
        self.check()
        self.order.check_removed()
        if self.parent:
            self.parent.unvisited |= self.unvisited
