"""What connectors know of the attempt around them: whether it may write, its time, and what it has sent so far."""

import json
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property

from waypost.runs import codec, context
from waypost.runs.errors import DoNotRetry, OutcomeUnknown, Retry, UsageError
from waypost.tools.effects.keys import Did, Keys, Send

DEFAULT_SECONDS = 30.0
# A connector gives up first, because the worker enforces a timeout by ending the whole process.
SHARE_OF_TIME_LEFT = 0.85


class Misuse(UsageError, DoNotRetry):
    """Nothing was sent, and only a change of code can help. The run blocks, with no outcome in doubt."""


@dataclass
class Attempt:
    # None outside any step or tool, as in a shell.
    place: context.InCall | None
    requests_made: int = 0
    writes_done: int = 0
    may_have_acted: bool = False
    writing: threading.Lock = field(default_factory=threading.Lock)

    @property
    def may_write(self) -> bool:
        return self.place.may_write if self.place else not context.in_worker

    def require_writing(self, what: str) -> None:
        if not self.may_write:
            where = f"in {self.place.label}" if self.place else "in a thread that belongs to no run"
            raise Misuse(f"{what} changes the outside, so it belongs in a @tool that is not read_only, not {where}.")

    @property
    def key(self) -> str:
        """Names a write that no receiver will recognise: the call's key, numbered from its second write on."""
        key = self.place.idempotency_key if self.place else ""
        return f"{key}-{self.writes_done + 1}" if key and self.writes_done else key

    @cached_property
    def keys(self) -> Keys | None:
        """None unless the tool declares that its receiver honours keys."""
        if not self.place or not self.place.keyed:
            return None
        return self.place.memo.get("keys") or Keys(self.place.idempotency_key)

    def keyed(self, label: str, identity: object, asked_at: float) -> AbstractContextManager[Send | None]:
        """Around a write. `identity` holds all that makes it the request that it is."""
        if self.keys is None:
            return nullcontext()
        digest = codec.digest(json.dumps([self.keys.call_key, identity], sort_keys=True, default=repr).encode())
        return self.keys.sending(label, digest[:32], asked_at, opens_attempt=self.requests_made == 1)

    def seconds(self, limit: float | None = None) -> float:
        if not self.place or not self.place.session or not self.place.deadline:
            return limit or DEFAULT_SECONDS
        whole = self.place.session.host.seconds_left(self.place.key, self.place.deadline)
        left = max(whole * SHARE_OF_TIME_LEFT, 0.001)
        return min(left, limit or left)

    def wrote(self, send: Send | None) -> None:
        if send:
            send.did = Did.WROTE
        self.writes_done += 1
        self.may_have_acted = True

    @contextmanager
    def turn_to_write(self) -> Iterator[None]:
        """One write at a time, so that each knows what became of those before it."""
        if self.writing.locked():
            # Whichever of the two fails, the other may go out.
            self.may_have_acted = True
        with self.writing:
            yield


@contextmanager
def current(what: str, *, only_reads: bool = False) -> Iterator[Attempt]:
    """Retry and DoNotRetry speak for the whole attempt, so after its first write neither may be raised."""
    place = context.place()
    if place is not None and not isinstance(place, context.InCall):
        raise UsageError(f"{what} was used in an agent's own code, where every replay would repeat it. Use a @tool.")
    attempt = place.memo.setdefault("connectors", Attempt(place)) if place else Attempt(None)
    writes = attempt.may_write and not only_reads
    with attempt.turn_to_write() if writes else nullcontext():
        attempt.requests_made += 1
        try:
            yield attempt
        except (Retry, DoNotRetry) as error:
            if not attempt.may_have_acted and (writes or not attempt.writing.locked()):
                raise
            after = error.after if isinstance(error, Retry) else None
            raise OutcomeUnknown(f"An earlier write of this call went out, and then: {error}", after=after) from None
        except OutcomeUnknown:
            attempt.may_have_acted = True
            raise
