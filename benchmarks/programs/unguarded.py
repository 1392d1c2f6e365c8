"""Takes the guard off a plain step's path for a while, to show what it adds."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import unwrap
from unittest.mock import patch


@contextmanager
def unguarded() -> Iterator[None]:
    """Its audit hook cannot be removed, but a step that does nothing raises no audit event."""
    from django.db.backends.utils import CursorWrapper

    from waypost.runs.engine.live_step import LiveStep
    from waypost.runs.state import seam

    with (
        patch.object(CursorWrapper, "execute", unwrap(CursorWrapper.execute)),
        patch.object(seam.above, "step_writes", lambda *_: None),
        patch.object(LiveStep, "_require_plain_surroundings", lambda _: None),
    ):
        yield
