"""Stops a call that is under way when its run is cancelled."""

import math
import signal
import sys
import threading
import time
from typing import NoReturn

from waypost.runs import context, limits
from waypost.runs.engine.interrupts import Cancelled
from waypost.runs.engine.watch import Activity

# For a program that even SIGKILL does not end, such as one that runs as another user.
GIVE_UP_SECONDS = 2 * limits.CANCEL_GRACE_SECONDS


class Stopping:
    """What has been done to one call. Only a call that noticed nothing keeps its result."""

    def __init__(self, place: context.InCall) -> None:
        self._place = place
        # The grace starts when its programs have had SIGTERM.
        self._since = math.inf
        self._lock = threading.Lock()
        self.was_told = False
        self.was_forced = False

    @property
    def _is_overdue(self) -> bool:
        return time.monotonic() > self._since + limits.CANCEL_GRACE_SECONDS

    @property
    def _may_be_broken_off(self) -> bool:
        """A write that ends by itself within the grace leaves no doubt for a person to settle."""
        return self._is_overdue or not (self._place.may_write or self._place.has_written)

    # From the watcher's thread.

    def press(self) -> None:
        place = self._place
        with self._lock:
            if place.ended:
                return
            self.was_forced |= self._signal_programs()
            if (abort := place.abort) and self._may_be_broken_off:
                place.abort = None
                abort()

    # From the call's own code.

    def tell(self) -> bool:
        self.was_told = True
        if self._since == math.inf:  # Or the watcher's SIGTERM would hit the program that clears up.
            with self._lock:
                self.was_forced |= self._signal_programs()
        return True

    def vet_progress(self) -> None:
        if self._may_be_broken_off:
            self._break_off()

    def vet_program(self) -> None:
        """It may clear up. But code that took its program's end for success must not start the next."""
        if self._is_overdue or not (self.was_told or sys.exception()):
            self._break_off()

    def _break_off(self) -> NoReturn:
        self.was_forced = True
        raise Cancelled

    # Once its function has ended.

    def end_programs(self) -> None:
        """The run must not look ended while they are at work."""
        place = self._place
        assert place.session is not None
        place.session.host.report(Activity(place.key, writes=place.may_write))
        with self._lock:
            self._signal_programs()
        # Without the lock, for which the watcher would wait while other calls need it. It leaves an ended call alone.
        until = time.monotonic() + GIVE_UP_SECONDS
        while (own := place.memo.get(context.PROGRAMS)) and own.at_work() and time.monotonic() < until:
            time.sleep(0.1)
            self._signal_programs()

    def _signal_programs(self) -> bool:
        is_first = self._since == math.inf
        own = self._place.memo.get(context.PROGRAMS)
        found = own and (is_first or self._is_overdue) and own.signal(signal.SIGTERM if is_first else signal.SIGKILL)
        self._since = min(self._since, time.monotonic())
        return bool(found)
