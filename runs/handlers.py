"""The one place where the apps above plug into the engine. They fill it in `AppConfig.ready()`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runs.engine.session import Session
    from runs.models import Run, Wait

# By the wait's reason, with its run locked. With no handler, a wait that is due closes and wakes its run.
wait_due: dict[str, Callable[[Run, Wait], None]] = {}

# With the run locked: it was told to stop, or it ended. Withdraw what it asked for.
run_stopping: list[Callable[[Run], None]] = []
# Each comes with a query on `%(run)s` that finds a row if the handler has anything to do.
run_ended: list[tuple[str, Callable[[Run], None]]] = []

# With the run locked: an operator accepted that the code no longer makes the calls with these keys.
calls_left_behind: list[Callable[[Run, set[str]], None]] = []

# Whether the run has work outside that only a worker can bring to an end.
has_open_intents: list[Callable[[Run], bool]] = []

# In a worker, before replay. Each returns what it found, as sentences for the log.
recheck: list[Callable[[Session], list[str]]] = []
settle_intents: list[Callable[[Session], list[str]]] = []

# In a worker, before a run ends. Each raises Suspend while something is unfinished.
wind_down: list[Callable[[Session], None]] = []

# In every sweep. Each does one bounded batch.
sweeps: list[Callable[[], object]] = []
