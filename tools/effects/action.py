from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, partial
from typing import Any
from uuid import UUID

from waypost.runs import codec, conf, context
from waypost.runs.database import prepared
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.engine import workspace
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.step_stream import StepStream
from waypost.runs.errors import UsageError
from waypost.runs.models import Reason
from waypost.runs.state import seam
from waypost.tools.definitions import ToolDefinition
from waypost.tools.effects import ledger
from waypost.tools.effects.reservation import Reservation
from waypost.tools.models import Effect


def timeout_of(tool: ToolDefinition) -> timedelta:
    return tool.time_allowed(conf.tool_timeout())


@dataclass
class Attempt:
    number: int
    error: BaseException | None = None
    took: float = 0


@dataclass
class Action:
    """One live tool call, as it passes from stage to stage."""

    step: LiveStep
    tool: ToolDefinition
    # Those asked for, until an approval or an earlier attempt fixes others.
    arguments: Arguments
    effect: Effect | None = None
    undoes: Effect | None = None
    # Of the current attempt, if the tool has a cost or a provider.
    reservation: Reservation | None = None
    # The caller's own check, once any approval has fixed the arguments. It stops the call by raising.
    vet: Callable[["Action"], None] | None = None

    @cached_property
    def key(self) -> UUID:
        return ledger.key_for(self.step.session.run.id, self.step.key)

    @property
    def timeout(self) -> timedelta:
        return timeout_of(self.tool)

    @property
    def in_doubt(self) -> bool:
        return self.effect is not None and self.effect.status == Effect.Status.UNKNOWN

    @property
    def family_writes(self) -> Any:
        """For a write in a fork, the rules of `forks.writes`. A rehearsal has taken what it can from the record."""
        session = self.step.session
        applies = session.run.first_id and not session.run.rehearsal and not self.tool.read_only
        return seam.above.fork(session).writes if applies else None

    def encoded_arguments(self) -> bytes:
        try:
            return codec.encode(self.tool.parameters.completed(self.arguments))
        except codec.Unstorable as error:
            raise UsageError(f"The arguments of {self.step} cannot be stored: {error}.") from None

    def adopt_arguments(self, stored: bytes) -> None:
        """Where they are the very same, the agent's own objects are kept, since decoding needs annotations."""
        if codec.is_same(stored, self.encoded_arguments()):
            return
        try:
            # The call's own too, since a fallback gets those.
            self.arguments = self.step.arguments = self.tool.parameters.restore(stored)
        except codec.Mismatch as error:
            self.step.wait(
                Reason.CODE_CHANGED,
                f"The arguments that were approved or sent for {self.step} do not fit the tool ({error}). "
                "A developer must make it accept them; then an operator can resume.",
            )

    def place(self) -> context.InCall:
        step = self.step
        attempt = self.effect.attempt + 1 if self.effect else 1
        writes, keyed = not self.tool.read_only, bool(self.tool.idempotent_for)
        attempt = max(attempt, step.attempt)
        place = context.InCall(step.session, str(step), attempt, str(self.key), writes, keyed, workspace=step.turn)
        place.stream = StepStream(step)
        return place

    def pay_for(self, attempt: Callable[["Action"], None]) -> None:
        """Only a tool with a cost or a provider needs a reservation."""
        if self.tool.cost is not None or self.tool.provider is not None:
            self.reservation = Reservation(self.step, self.tool, self.arguments, self.timeout)
        try:
            attempt(self)
        finally:
            if self.reservation:
                self.reservation.close()

    def invoke(self) -> Any:
        arguments = workspace.arguments_for(self.step, self.tool, self.arguments)
        call = partial(self.tool.parameters.call, self.tool.function, arguments)
        function = partial(context.apart, call)
        with self.tool.masking_errors(self.arguments):
            return self.reservation.watch(function) if self.reservation else function()

    def reload(self) -> Effect | None:
        found = self.step.journal.read(lambda: prepared.select(Effect, "id = %s", [self.key]))
        self.effect = found[0] if found else None
        return self.effect

    def add_effect(self, status: str, **fields: Any) -> Effect:
        run, key = self.step.session.run, self.step.key
        return ledger.add(run, key, self.tool, self.encoded_arguments(), status, undoes=self.undoes, **fields)

    def let_go(self) -> None:
        """As the call finishes: gives up an effect that never went out, and tells those who wait for its identity."""
        for effect in Effect.objects.filter(id=self.key).select_for_update(no_key=True):
            if effect.status == Effect.Status.PROPOSED:
                ledger.change(effect, Effect.Status.ABANDONED)
            else:
                ledger.wake_rivals(effect.tool, effect.once)
