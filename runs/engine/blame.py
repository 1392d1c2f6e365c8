"""Finds the line of the user's code that a block should name."""

import os
import sys
import sysconfig
from collections.abc import Iterable
from types import FrameType

from waypost.runs.declarations.definitions import Definition

OURS = __file__.removesuffix("runs/engine/blame.py")
LIBRARIES = ("<", *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")))


def line_among(frames: Iterable[tuple[FrameType, int]], agent: Definition) -> str:
    """The innermost of these that is the user's, as " at FILE, line N", or nothing. They come outermost first."""
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    places = [(file, line) for file, line in places if not file.startswith(OURS) or "/examples/" in file]
    # The agent may itself be installed as a library.
    home = os.path.dirname(getattr(sys.modules.get(agent.function.__module__), "__file__", None) or "<")
    own = [place for place in places if not place[0].startswith(LIBRARIES)]
    own = own or [place for place in places if os.path.dirname(place[0]) == home]
    return f" at {own[-1][0]}, line {own[-1][1]}" if own else ""
