"""What a pass tells the process around it, which enforces timeouts and decides when to hand a run back."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from django.db import connection

from waypost.runs.models import Run


class Activity(NamedTuple):
    """What one thread is doing. With no deadline it is inside Waypost; with no key, in the agent's own code."""

    key: str = ""
    deadline: float = 0
    writes: bool = False


IN_WAYPOST = Activity()


class Host:
    """The host of an in-process run, which nobody watches. A worker's executor overrides all of it."""

    stopping = False
    isolated = False
    # Otherwise each pass starts as it would on another host.
    caches_workspaces = False

    @contextmanager
    def thread(self, run: Run) -> Iterator[None]:
        """Around all that one thread does for a run."""
        yield

    def report(self, activity: Activity) -> Activity:
        """Notes what this thread does from now on, and returns what it did until now."""
        return IN_WAYPOST

    def seconds_left(self, key: str, deadline: float) -> float:
        """For a request that this call is about to make."""
        return deadline - time.monotonic()

    def report_for(self, thread: int, activity: Activity) -> None:
        """The same for another thread, which waits meanwhile."""

    def extend(self, thread: int, deadline: float) -> None:
        """Gives the call on that thread until then. Any thread may do so. Zero takes it back."""

    def has_queue(self, run: Run) -> bool:
        """Whether other runs are waiting for this one's slot."""
        return False

    @contextmanager
    def holding_connection(self) -> Iterator[None]:
        """Around a transaction in which this thread may wait for the journal's lock."""
        yield

    def release_connection(self) -> None:
        """Lets other threads use this one's database connection."""

    def drop_broken_connection(self) -> None:
        if not connection.in_atomic_block:
            connection.close()
