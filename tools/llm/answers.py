"""How an answer can be unusable. The names of these errors are what agents see as `StepFailed.error_type`."""

from waypost.runs.errors import DoNotRetry, Retry


class InvalidOutput(ValueError):
    """The answer can be sent back for repair. The message is for the model as well as for people."""


class CutOff(InvalidOutput):
    pass


class BrokenOff(Exception):
    """The provider stopped answering for a reason of its own. The retry policy may repeat the request as it is."""


class ContextOverflow(DoNotRetry):
    pass


class ContentFiltered(DoNotRetry):
    pass


class RequestRejected(Exception):
    """The provider will refuse this request as often as it is sent."""


class Throttled(Retry):
    """An attempt that failed, and that the provider wants repeated no sooner than `after`."""


class ModelError(Exception):
    """An attempt that failed, and that the retry policy may repeat."""
