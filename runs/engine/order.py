"""Calls with the same name and arguments, such as two `now()`, differ only in the count in their keys.

Add or remove one, and the later ones get each other's records. Only the order of a scope's calls can show that.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from itertools import accumulate

from waypost.runs.engine.saved_steps import SavedStep
from waypost.runs.engine.session import Divergence, Session
from waypost.runs.models import Step
from waypost.runs.models.step import TIMEOUT, UNVISITED

# A call's place is the id of its row. One that was added before recorded calls has a mark that puts it among them.
PLACE = "place "
# Of the gap to the next recorded call, so that thousands can be added there.
SHARE_OF_GAP = 1 / 1024
# A sleep's row is stamped a moment apart from its due time.
SLEEP_TOLERANCE = timedelta(seconds=1)
UP_TO_COUNT = re.compile(r".*?#\d+", re.DOTALL)

# Branches that run side by side share the scopes around them.
_lock = threading.RLock()


class Order:
    """A scope's calls as the code makes them, beside the order in which earlier passes recorded them."""

    def __init__(self, session: Session, prefix: str) -> None:
        self.session = session
        self.prefix = prefix
        # Keys that the scope has given out since the last look.
        self.made: list[str] = []
        self._ahead: dict[str, float] | None = None
        self._visited: list[tuple[str, float]] = []
        self._reached = 0.0
        # By name: the last recorded call that was visited, and whether one came later than it was recorded.
        self._latest: dict[str, str] = {}
        self._late: set[str] = set()
        self._sleeps: list[timedelta] = []

    def _catch_up(self) -> dict[str, float]:
        """The places of the recorded calls that the code has not come to."""
        with _lock:
            if self._ahead is None:
                self._ahead = _places(self.session).pop(self.prefix, {})
            for key in self.made if self._ahead else ():
                if (place := self._ahead.pop(key, None)) is not None:
                    self._visited.append((key, place))
                    self._latest[name := _name(key)] = key
                    if place < self._reached:
                        self._late.add(name)
                    self._reached = max(self._reached, place)
            self.made.clear()
            return self._ahead

    @property
    def has_records(self) -> bool:
        return bool(self._catch_up() or self._visited)

    def passed_over(self, unvisited: set[str]) -> set[str]:
        """The recorded calls that the code has left behind, with any of these that are inside calls that it made."""
        ahead = self._catch_up()
        inside = {key for key in unvisited if dict(_enclosing(key)).get(self.prefix) not in ahead}
        behind = {key for key, place in ahead.items() if place < self._reached}
        return inside | behind | {key for key in unvisited if dict(_enclosing(key)).get(self.prefix) in behind}

    def take_place(self) -> str:
        """The mark for a new call. It needs none if it comes after all that is recorded."""
        with _lock:
            following = min((one for one in self._catch_up().values() if one > self._reached), default=None)
            if following is None:
                return ""
            self._reached += (following - self._reached) * SHARE_OF_GAP
            return f"{PLACE}{self._reached!r}"

    def note_sleep(self, duration: timedelta) -> None:
        self._sleeps = [*self._sleeps[-1:], duration]

    def check_added(self, key: str, fingerprint: str) -> None:
        """For a call with no record. It may be the last recorded one of its kind, moved on by one that was added."""
        self._catch_up()
        before = self._twin(key, -1, fingerprint)
        if before is None or self._latest.get(_name(key)) != before.key or (token := f"before {key}") in before.marks:
            return
        if self._has_taken_over(before):
            self._diverge(before.key, token, f"The code makes one more {_call(before)} among the recorded calls")

    def _has_taken_over(self, before: SavedStep) -> bool:
        if max(self._visited, key=lambda one: one[1])[0] != before.key:
            return False
        lowest_from = list(accumulate((place for _, place in reversed(self._visited)), min))[::-1]
        name = _name(before.key)
        if any(
            _name(key) == name and place > low for (key, place), low in zip(self._visited, lowest_from, strict=True)
        ):
            return True
        return any(place > self._reached for place in self._catch_up().values()) or self._slept_as_the_next(before)

    def _slept_as_the_next(self, before: SavedStep) -> bool:
        """Nothing is recorded after a sleep that was under way, so only its length can tell whose it is."""
        if before.kind != "sleep" or before.due_at is None or len(set(self._sleeps)) < 2:
            return False
        started = Step.objects.filter(run=self.session.run, key=before.key).values_list("started_at", flat=True)
        length = before.due_at - self.session.journal.read(started.get)
        as_previous, as_next = (abs(length - one) < SLEEP_TOLERANCE for one in self._sleeps)
        return as_next and not as_previous

    def check_removed(self) -> None:
        """Before new work, or at the scope's end."""
        with _lock:
            for name, key in self._latest.items() if (ahead := self._catch_up()) else ():
                saved = self.session.saved.get(key)
                if saved is None or (left := self._twin(key, +1, saved.fingerprint)) is None or left.key not in ahead:
                    continue
                if name in self._late or self._follows_directly(key, left.key, ahead):
                    del ahead[left.key]
                    self._diverge(left.key, UNVISITED, f"The code makes one {_call(left)} fewer than were recorded")

    def _follows_directly(self, key: str, other: str, ahead: dict[str, float]) -> bool:
        """Then nothing tells which of the two is gone."""
        start, end = next(place for one, place in reversed(self._visited) if one == key), ahead[other]
        return not any(start < place < end for _, place in (*self._visited, *ahead.items()))

    def _twin(self, key: str, distance: int, fingerprint: str) -> SavedStep | None:
        name, _, count = key.rpartition("#")
        saved = self.session.saved.get(f"{name}#{int(count) + distance}") if count.isdecimal() else None
        return saved if saved and saved.id and saved.fingerprint == fingerprint else None

    def _diverge(self, key: str, token: str, what: str) -> None:
        description = (
            f"{what}. Such calls are told apart only by their order, "
            f"so the records up to {key} may now go to the wrong ones."
        )
        self.session.divergences.append(Divergence((key,), token, description))


def _name(key: str) -> str:
    return key.rpartition("#")[0]


def _call(saved: SavedStep) -> str:
    return f"call of {saved.name}" + (" with the same arguments" if saved.fingerprint else "")


def _places(session: Session) -> dict[str, dict[str, float]]:
    """By a scope's prefix, the place of each of its calls. An `each` or a `loop` has that of the first call in it."""
    if "places" not in session.memo:
        session.memo["places"] = places = defaultdict[str, dict[str, float]](dict)
        for saved in list(session.saved.values()):
            if saved.id and saved.kind != TIMEOUT and UNVISITED not in (marks := saved.stored_marks or ()):
                place = _marked_place(marks) or saved.id if marks else saved.id
                for prefix, key in _enclosing(saved.key):
                    if place < places[prefix].setdefault(key, place):
                        places[prefix][key] = place
    return session.memo["places"]


def _marked_place(marks: Iterable[str]) -> float | None:
    return next((float(mark.removeprefix(PLACE)) for mark in marks if mark.startswith(PLACE)), None)


def _enclosing(key: str) -> list[tuple[str, str]]:
    """For each scope around a call: its prefix, and the key of its own call that is or holds this one."""
    if "[" not in key and "@" not in key:
        return [("", key)]
    found, start = [], 0
    while call := UP_TO_COUNT.match(key, start):
        found.append((key[:start], key[: call.end()]))
        if not (start := key.find("]/", call.end()) + 2) > 1:
            break
    return found
