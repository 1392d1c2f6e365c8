"""The idempotency keys of a tool's requests. A key belongs to one request, in every attempt of the call.

A request is known by its digest. One that differs from an earlier one may be another request, or the same with a new
timestamp. The old key could lose it and a new key could double it, so it is held back while that cannot be told.
Importable before Django is set up.
"""

import math
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, NoReturn

from waypost.runs.errors import DoNotRetry, OutcomeUnknown, Retry

Stored = list[dict[str, Any]]


class Did(StrEnum):
    NOTHING = "nothing"
    UNKNOWN = "unknown"
    WROTE = "wrote"


@dataclass
class Key:
    value: str
    digest: str
    did: str = Did.NOTHING
    attempts: list[int] = field(default_factory=list)
    # The receiver answers every resend with the failure that it has stored.
    failure_stored: bool = False


@dataclass
class Send:
    """One use of a key. The connector notes here what the answer says, where its exception does not."""

    key: Key
    # An earlier send under this key may have had an effect.
    is_resend: bool
    did: Did = Did.UNKNOWN


# Stands for requests of which there is no record, as after a restore from a backup.
UNRECORDED = asdict(Key("", "", Did.UNKNOWN))


def leading(call_key: str, stored: Stored) -> list[str]:
    """The call's key, then those that took its place as the first of an attempt that may have had an effect."""
    first = {attempt: one for one in reversed(stored) for attempt in one["attempts"]}
    return list(dict.fromkeys([call_key, *(one["value"] for one in first.values() if one["did"] != Did.NOTHING)]))


class Keys:
    """For one attempt, whose writes take turns. `save` commits the record, or raises Retry."""

    def __init__(
        self,
        call_key: str,
        attempt: int = 1,
        stored: Iterable[dict[str, Any]] = (),
        *,
        in_doubt: bool = False,
        save: Callable[[Stored], None] = lambda stored: None,
    ) -> None:
        self.call_key, self.attempt, self.in_doubt, self._save = call_key, attempt, in_doubt, save
        self.keys = [Key(**deepcopy(one)) for one in stored]
        for key in () if in_doubt else self.keys:
            key.did = Did.NOTHING
            if key.failure_stored:
                key.digest = ""
        # Another attempt would end as this one does, so only a look-up or a person can settle it.
        self.resend_is_futile = False
        # By key, when its request ended in this attempt; infinite once it is answered.
        self._ended: dict[str, float] = {}
        self._held: dict[str, OutcomeUnknown] = {}
        self._wrote_anew = False

    @property
    def stored(self) -> Stored:
        return [asdict(key) for key in self.keys]

    @contextmanager
    def sending(self, label: str, digest: str, asked_at: float, *, opens_attempt: bool) -> Iterator[Send]:
        """Around one request. `asked_at` is when the tool made it, by `time.monotonic`."""
        key = self._choose(label, digest, asked_at, opens_attempt)
        before, send, for_now = key.did, Send(key, key.did != Did.NOTHING), False
        if self.attempt not in key.attempts:
            key.attempts.append(self.attempt)
        if not send.is_resend:
            key.did = Did.UNKNOWN
        try:
            self._save(self.stored)
            yield send
        except (Retry, DoNotRetry) as error:
            if send.did != Did.WROTE:
                send.did, for_now = Did.NOTHING, isinstance(error, Retry)
            raise
        finally:
            if send.did != Did.UNKNOWN:
                key.did = before if send.did == Did.NOTHING else Did.WROTE
            self._wrote_anew |= send.did == Did.WROTE and not send.is_resend
            self._ended[key.value] = time.monotonic() if for_now or send.did == Did.UNKNOWN else math.inf

    def _choose(self, label: str, digest: str, asked_at: float, opens_attempt: bool) -> Key:
        # Those that this request could be repeating. One that was still under way when it was made is another.
        earlier = [key for key in self.keys if self._ended.get(key.value, 0) <= asked_at]
        equal = [key for key in earlier if key.digest == digest]
        if resent := [key for key in equal if key.did != Did.NOTHING]:
            return resent[0]
        # Two that one attempt has made side by side are known to be two.
        beside = {attempt for key in equal for attempt in key.attempts}
        rivals = [key for key in earlier if key.did != Did.NOTHING and not beside & set(key.attempts)]
        if opens_attempt and rivals and not any(key.value for key in self.keys):
            # With no record, only a request that follows from no answer is taken for the one that came first before.
            self.keys.append(Key(self.call_key, digest, Did.UNKNOWN))
            return self.keys[-1]
        if rivals:
            raise self._held.setdefault(digest, OutcomeUnknown(_why_held(label, rivals[0])))
        self._held.pop(digest, None)
        return equal[0] if equal else self._add(digest)

    def _add(self, digest: str) -> Key:
        number = len(self.keys) + 1
        if all(self.attempt in key.attempts for key in self.keys):
            value = self.call_key if number == 1 else f"{self.call_key}-{number}"
        else:
            # Numbers may be taken by requests of which there is no record.
            value = str(uuid.uuid5(uuid.UUID(self.call_key), f"{number} {digest}"))
        self.keys.append(Key(value, digest, attempts=[self.attempt]))
        return self.keys[-1]

    def require_complete(self) -> None:
        """Once the tool has returned: raises if its result may hide a request that was lost or doubled."""
        if self._held:
            raise next(iter(self._held.values()))
        made: set[str] = set()
        for key in self.keys if self.in_doubt else ():
            if self.attempt in key.attempts:
                made.add(key.digest)
            elif key.digest in made:
                self._give_up("It made a request fewer times than before, so which of them it left out cannot be told.")
            elif key.value and key.did == Did.UNKNOWN and self._wrote_anew:
                self._give_up(
                    f"It made another request in place of that with the key {key.value}, which may have landed."
                )

    def _give_up(self, why: str) -> NoReturn:
        self.resend_is_futile = True
        raise OutcomeUnknown(why)

    def note_failure(self) -> None:
        """Once the attempt has failed: says whether another could send what this one held back."""
        unanswered = [key for key in self.keys if key.did != Did.NOTHING and self._ended.get(key.value) != math.inf]
        if self._held and any(self.attempt not in key.attempts for key in unanswered):
            self.resend_is_futile = True
        # Threads may come in any order. If all earlier requests were made after all, those held back are others.
        for digest in () if unanswered else self._held:
            equal = [key for key in self.keys if key.digest == digest] or [self._add(digest)]
            equal[-1].attempts = sorted({*equal[-1].attempts, self.attempt})


def _why_held(label: str, rival: Key) -> str:
    if not rival.value:
        return f"{label} was held back: there is no record of which requests the earlier attempt made."
    return (
        f"{label} was held back: it differs from the request with the key {rival.value}, which may have taken effect, "
        "and could be either that one again or another. Send the same requests in every attempt, with no new "
        "timestamp or random value, or give each write a tool of its own."
    )
