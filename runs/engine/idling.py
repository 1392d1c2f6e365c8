"""`idle_timeout=`: each report of progress moves the call's deadline."""

import math
import threading
import time
from collections.abc import Callable

from waypost.runs import context
from waypost.runs.declarations.definitions import StepDefinition

# Given the deadline that a write wants, returns how much of it is safe to grant.
Grant = Callable[[float], float]


class IdleTimeout:
    """Made on the call's own thread. Any of its threads may renew it."""

    def __init__(self, idle_seconds: float, last_moment: float, grant: Grant | None) -> None:
        self._idle_seconds, self._last_moment, self._grant = idle_seconds, last_moment, grant
        self._thread, self._lock = threading.get_ident(), threading.Lock()

    @classmethod
    def of(cls, definition: StepDefinition, grant: Grant | None = None) -> "IdleTimeout | None":
        if definition.idle_timeout is None:
            return None
        total = definition.timeout.total_seconds() if definition.timeout else math.inf
        return cls(definition.idle_timeout.total_seconds(), time.monotonic() + total, grant)

    def renew(self, place: context.InCall) -> None:
        wanted = min(time.monotonic() + self._idle_seconds, self._last_moment)
        with self._lock:
            if place.session and not place.ended:
                place.deadline = max(place.deadline, self._grant(wanted) if self._grant else wanted)
                place.session.host.extend(self._thread, place.deadline)

    def end(self, place: context.InCall) -> None:
        assert place.session is not None
        with self._lock:
            place.session.host.extend(self._thread, 0)
