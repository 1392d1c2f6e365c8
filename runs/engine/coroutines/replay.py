"""How far the tasks of one event loop have come through their records."""

import math
import os
import re
import threading
from functools import cached_property

from waypost.runs.engine import divergence
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import FALLBACK_SCOPE, Scope
from waypost.runs.engine.session import Session

OWN_CALL = re.compile(r"(.*?)#(\d+)", re.DOTALL)
# Starts the mark of a call that was put off, and found to be no recorded one under another key. Who found that follows.
CHECKED = "no repeat, by "


def _checked_here(session: Session) -> str:
    """Another process may have other code."""
    return f"{CHECKED}{session.run.owner} {os.getpid()}"


def check_of(step: LiveStep) -> str:
    marks = step.saved.marks if step.saved and not step.finished else ()
    return next((mark for mark in marks if mark.startswith(CHECKED)), "")


class Replay:
    """What is recorded in one scope and its tasks, and has not been come across yet."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._visited: set[str] = set()
        # Set once no recorded outcome is left to hand over. No new work starts before that, except for plain calls.
        self.is_over = False
        # A plain call cannot wait for its turn, so its task may come to a new action ahead of the others. That may
        # be a recorded one which a deploy has moved. The rest of replay tells, and nothing else starts in this pass.
        self.put_off: LiveStep | None = None
        self._cleared: set[str] = set()
        self._is_checked = False
        self.changed = threading.Condition()

    def visit(self, step: LiveStep) -> None:
        if step.key not in self._visited and step.finished:
            self.is_over = False
        self._visited.add(step.key)
        if mark := check_of(step):
            self._cleared.add(step.key)
            self._is_checked |= mark == _checked_here(step.session)

    def has_cleared(self, step: LiveStep) -> bool:
        """Whether an earlier pass has checked that call, or has had the same code and found nothing moved."""
        return self._is_checked or step.key in self._cleared

    @property
    def unvisited(self) -> set[str]:
        return self._scope.unvisited_in_lineage()

    def has_any_before(self, position: float) -> bool:
        return (recorded := self.next_position) is not None and recorded < position

    @cached_property
    def _ahead(self) -> list[tuple[float, str]]:
        saved = (one for one in list(self._scope.session.saved.values()) if one.id)
        own = (one for one in saved if one.key.startswith(self._scope.prefix) and FALLBACK_SCOPE not in one.key)
        return sorted((one.position or 0 if one.finished else math.inf, one.key) for one in own)[::-1]

    @property
    def next_position(self) -> float | None:
        while self._ahead and self._was_reached(self._ahead[-1][1]):
            self._ahead.pop()
        return self._ahead[-1][0] if self._ahead else None

    def give_up_before(self, position: float) -> None:
        while self._ahead and self._ahead[-1][0] < position:
            self._ahead.pop()

    def check(self, step: LiveStep) -> None:
        """As the pass ends. The next one makes the call that was put off, unless a recorded action was passed over."""
        session = step.session
        session.check()
        # From the call's own scope, since a branch that waits keeps the actions that it has taken over.
        divergence.note_unvisited(session, str(step), step.scope.unvisited_in_lineage())
        if not session.divergences and not session.dry_run:
            step.open()
            step.mark(_checked_here(session))
            session.hand_back()

    def _was_reached(self, key: str) -> bool:
        own = key not in self._visited and OWN_CALL.match(key, len(self._scope.prefix))
        return not own or int(own[2]) < self._scope.counts.get(own[1], 0)
