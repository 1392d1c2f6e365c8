"""What tools and their look-ups exchange with Waypost. Importable before Django is set up."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import Any

from waypost.runs import codec
from waypost.runs.durations import Duration, time_left
from waypost.runs.errors import Retry


class Absent(Enum):
    ABSENT = "ABSENT"

    def __repr__(self) -> str:
        return "ABSENT"


# A look-up's answer: the receiver has no such action.
ABSENT = Absent.ABSENT


@codec.always_restore
@dataclass(frozen=True)
class ToolCall:
    """The call that a `lookup`, `recheck` or `undo` is about."""

    key: str
    arguments: dict[str, Any]
    sent_at: datetime


class Pending:
    """Returned by a tool whose answer comes later, through `complete` with the call's key."""

    def __init__(self, *, timeout: Duration | None = None) -> None:
        self.timeout = time_left(timeout, "timeout")


class AccountRefused(Retry):
    """Raised by a tool with `provider=`: the key is bad or the account is empty, and this attempt did nothing."""
