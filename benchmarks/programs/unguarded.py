"""Waypost's programs, in a worker whose guard is never installed, to show what it adds to a step."""

import benchmarks.programs.for_waypost  # noqa: F401
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.guard import hooks
from waypost.runs.state import seam

setattr(hooks, "install", lambda: None)  # noqa: B010
setattr(seam.above, "step_writes", lambda *_: None)  # noqa: B010
setattr(LiveStep, "_require_plain_surroundings", lambda _: None)  # noqa: B010
