"""Exceptions that cross the line between Waypost and its users. Importable before Django is set up."""

from datetime import timedelta
from typing import Any

from waypost.runs.durations import Duration, to_timedelta
from waypost.runs.masking import diagnostic


class Refused(ValueError):
    """A request that Waypost will not carry out. The message names the cause, and nothing was changed."""


class UsageError(RuntimeError):
    """Agent code used Waypost in a way that cannot be made durable."""


class BadArtifact(UsageError, Refused):
    """The bytes cannot become an artifact, however often it is tried."""


class StorageError(OSError):
    """An artifact's bytes could not be stored or fetched just now."""


class Retry(Exception):
    """Raised by a step or tool: this attempt surely did nothing, so try again."""

    after: timedelta | None = None

    def __init__(self, message: str = "", *, after: Duration | None = None) -> None:
        super().__init__(message)
        # A subclass may be a frozen dataclass.
        vars(self)["after"] = None if after is None else to_timedelta(after, "after", allow_zero=True)


class Unanswered(Retry):
    """A connector's read went out and got no answer. It changed nothing, but its provider may bill it."""


class DoNotRetry(Exception):
    """Raised by a step or tool: this attempt surely did nothing, and another would not help."""


class OutcomeUnknown(Exception):
    """A connector's request may have taken effect. `after` is how long its receiver asked to be left alone."""

    def __init__(self, message: str = "", *, after: timedelta | None = None) -> None:
        super().__init__(message)
        self.after = after


class Recordable(Exception):
    """An exception that the journal can store, and that is the same on first pass and on replay."""

    def __init__(self, message: str = "", **facts: Any) -> None:
        super().__init__(message)
        vars(self).update(facts)

    def facts(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


class Skip(Recordable):
    """Raised by the author: leave this branch out. `each` puts it, falsy, in the branch's place."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)

    @property
    def reason(self) -> str:
        return str(self)

    def __bool__(self) -> bool:
        return False


class Fail(Recordable):
    """Raised by the author: fail the run with this message."""


class StepFailed(Recordable):
    """A step or tool failed for good, and did nothing outside."""

    step: str = ""
    error_type: str = ""


class Rejected(Recordable):
    """A reviewer refused the call."""

    by: str = ""
    reason: str = ""


class TimedOut(Recordable):
    """Nothing arrived before the wait's deadline."""


class ChildFailed(Recordable):
    """A child run failed or was cancelled."""

    run: str = ""


RECORDABLE: dict[str, type[Recordable]] = {
    error.__name__: error for error in (Skip, Fail, StepFailed, Rejected, TimedOut, ChildFailed)
}


class EarlierFailure(Exception):
    """Stands in for the error of an earlier pass, of which only the description is left."""


def reword(error: Exception, message: str) -> None:
    """Some exceptions do not take their text from `args`, so `describe` is told as well."""
    object.__setattr__(error, "args", (message,))  # It may be frozen.
    vars(error)["_waypost_message"] = message


def message_of(error: BaseException) -> str:
    """As it may be stored. The console does not have the worker's environment, and could not mask that later."""
    try:
        return diagnostic(vars(error).get("_waypost_message") or str(error))
    except Exception:
        return ""


def describe(error: BaseException) -> str:
    if isinstance(error, EarlierFailure):
        return str(error)
    message = message_of(error)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
