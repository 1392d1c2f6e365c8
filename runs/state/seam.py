"""All that the engine asks of the packages above it, which it may not import. `waypost.wiring` answers."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Protocol, TypeVar
from uuid import UUID

from waypost.runs.declarations.definitions import Definition, StepDefinition
from waypost.runs.models import Run, Wait

# The engine's Session and LiveStep. It imports this module, so they are named only by whoever implements it.
S = TypeVar("S", contravariant=True)
C = TypeVar("C", contravariant=True)


class StepWrites(Protocol):
    """What one attempt of a step or source writes outside."""

    def settle_earlier(self) -> bool:
        """Suspends while an earlier attempt's outcome is unknown. True if that one has finished the step."""

    def authorise(self) -> bool:
        """In a fork. Suspends while a person must say whether it may write again. True if it has finished the step."""

    def on_write(self, write: Any) -> Callable[[], None] | None: ...

    def close(self) -> bool:
        """The function has returned. Whether anything went out."""

    def after_return(self, value: Any) -> None:
        """Finishes the step if anything did."""

    def after_failure(self, error: BaseException, took: float) -> bool:
        """False if it is a failure like any other."""


class Fork(Protocol[C]):
    """What a pass over a run of a fork takes from the original."""

    @property
    def writes(self) -> Any:
        """The rules for its writes, which the tools apply."""

    def earlier_answer(self, step: C) -> bytes | None: ...

    def asleep_since(self, step: C) -> datetime | None: ...

    def take_from_record(self, step: C) -> None:
        """In a rehearsal. It may finish the step."""

    def was_asked_for(self, step: C) -> bool:
        """Whether the outcome that it has just taken from the record was one that needed approval."""

    def child_fields(self, key: str, arguments: dict[str, Any], *, is_keyed: bool) -> dict[str, Any]: ...

    def child_created(self, child: Run) -> None: ...


class Above(Protocol[S, C]):
    # A query on `%(run)s` that finds a row if `run_ended` has anything to do.
    left_open: str

    # With the run locked.

    def reach_approval_deadline(self, run: Run, wait: Wait) -> None: ...

    def has_open_intents(self, run: Run) -> bool:
        """Whether the run has work outside that only a worker can bring to an end."""

    def run_stopping(self, run: Run) -> None:
        """Withdraws what it asked for."""

    def question_undo(self, run: Run) -> object:
        """Blocks a run that is to be undone if other runs rely on what it did."""

    def run_ended(self, run: Run) -> None: ...

    def handed_over(self, run: Run, successor: Run) -> None:
        """Gives the successor what else belongs to the run."""

    def unreached_tools(self, run: Run) -> list[str]:
        """For a run of a fork: the tools of its family's writes that its tree has not come to."""

    def calls_left_behind(self, run: Run, keys: set[str]) -> None:
        """An operator accepted that the code no longer makes these calls."""

    def withdraw_call(self, run: Run, key: str) -> bool:
        """Takes back what a call has asked for. False, and nothing is changed, if it has gone out."""

    def sent_or_approved(self, run: Run) -> set[str]:
        """The keys of those steps."""

    def describe_edit(self, tool: Definition | None, arguments: bytes) -> dict[str, Any]:
        """A request's fields for edited arguments, where this process has the tool's code."""

    def doubt_killed_call(self, run_id: UUID, epoch: int, key: str, deadline: float, killed: float) -> None:
        """From a supervisor that killed a call well after its deadline. It takes the run's lock itself."""

    # In a pass. Those before replay return what they found, for the log.

    def recheck(self, session: S) -> list[str]: ...

    def settle_intents(self, session: S) -> list[str]: ...

    def step_writes(self, step: C, definition: StepDefinition) -> StepWrites: ...

    def fork(self, session: S) -> Fork[C]:
        """Only for a run with a `first_id`."""

    def count_step(self, step: C) -> None:
        """Returns only if the cap on steps has room for it."""

    def wind_down(self, session: S) -> None:
        """Before a run ends. Raises Suspend while something is unfinished."""

    def dedicate_logging(self) -> None:
        """When a process of a worker starts."""

    # In every sweep. Each does one bounded batch.
    sweeps: list[Callable[[], object]]


above: Above[Any, Any]
