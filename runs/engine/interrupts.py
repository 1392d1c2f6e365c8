"""Ways in which a pass over an agent ends early."""

from waypost.runs.context import Interrupt


class Suspend(Interrupt):
    """This scope waits. Other branches go on."""


class Halt(Interrupt):
    """The whole run is blocked or stopping, and no branch starts anything further."""


class HandBack(Interrupt):
    """The run goes back to the queue, at no cost in attempts."""


class Cancelled(HandBack):
    """A call was cut short because its run is to stop. What it returned or raised may be half of the truth."""

    def __str__(self) -> str:
        return "its run was told to stop"


class LeaseLost(Interrupt):
    """Another worker may own the run now."""


class JournalError(Interrupt):
    """The journal could not be read or written. `lasting` if trying again would not help."""

    def __init__(self, message: str, lasting: bool = False) -> None:
        super().__init__(message, lasting)
        self.lasting = lasting

    def __str__(self) -> str:
        return self.args[0]


class HandingOver(BaseException):
    """Leaves the agent's code as a return would, so the pass goes on."""


# What passes through a call without counting as that call's failure.
PASS_THROUGH = (Interrupt, KeyboardInterrupt)
