"""Appends to a run's stream: from the agent's own code, and from inside one attempt at a call."""

from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from time import monotonic
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections

from waypost.runs import awaiting, codec, limits, masking
from waypost.runs.database import clock
from waypost.runs.engine.journal import Journal, fence
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.guard import database
from waypost.runs.models import Run, Step
from waypost.runs.values import Kind

# Marks of a step, each followed by the number of an attempt.
STREAMED, WITHDRAWN = "streamed ", "withdrawn "
# What a row takes besides its key and data.
ROW_BYTES = 100
# Fewer of a secret's first characters end many a status by chance, which would then wait for the next `emit`.
TELLING_CHARACTERS = 4

# Only the owner appends, one statement at a time, so the statement's snapshot has the last entry.
APPEND = f"""{fence()}, last AS (
    SELECT coalesce(max(number), %(before)s) AS number, coalesce(max(total_bytes), 0) AS total_bytes FROM (
        SELECT number, total_bytes FROM waypost_streamentry WHERE run_id = %(run)s ORDER BY number DESC LIMIT 1
    ) AS newest
), added AS (
    INSERT INTO waypost_streamentry (run_id, number, kind, key, attempt, data, total_bytes, at)
    SELECT fence.id, last.number + new.place, new.kind, %(key)s, %(attempt)s, new.data, last.total_bytes + new.size, now
    FROM fence, last, unnest(%(kinds)s::text[], %(data)s::bytea[], %(sizes)s::bigint[])
        WITH ORDINALITY AS new(kind, data, size, place)
), dropped AS (
    DELETE FROM waypost_streamentry WHERE run_id = %(run)s AND EXISTS (SELECT FROM fence) AND number < (
        SELECT coalesce((
            SELECT number FROM waypost_streamentry
            WHERE run_id = %(run)s
              AND total_bytes - {ROW_BYTES} - length(key) - length(data) >= last.total_bytes - %(room)s
            ORDER BY number LIMIT 1
        ), last.number + 1) FROM last WHERE last.total_bytes > %(room)s
    )
) SELECT * FROM fence"""


def append(journal: Journal, key: str, attempt: int, entries: Sequence[tuple[str, Any]]) -> None:
    """Commits entries, each a kind and plain JSON, in one statement. Never call it in a user's transaction."""
    data = [codec.dump(value) for _, value in entries]
    sizes = list(accumulate(_size(key, one) for one in data))
    values: dict[str, Any] = {"kinds": [str(kind) for kind, _ in entries], "data": data, "sizes": sizes}
    values["before"] = journal.run.entries_before
    journal.statement(APPEND, values | {"key": key, "attempt": attempt, "room": limits.STREAM_BYTES - sizes[-1]})


def emit(scope: Scope, data: Any) -> None:
    """The data is not compared on replay: new wording in a deploy must not block runs."""
    step = LiveStep(scope, "emit", "emit")
    if step.finished:
        return step.outcome()
    step.go_live()
    step.on_finish = lambda: append(step.journal, step.key, 1, [(Kind.DATA, masking.of_environment().data(data))])
    step.finish(codec.encode(None))
    return step.conclude()


def withdraw_words(run: Run) -> None:
    """For a run that is locked, and taken from its owner. A cancel or a timeout may mean that no attempt follows."""
    for step in run.steps.filter(kind="model", status=Step.Status.IN_PROGRESS).only("run", "key", "marks"):
        if (attempt := _last_streamed(step.marks)) and f"{WITHDRAWN}{attempt}" not in step.marks:
            newest = run.stream_entries.order_by("-number").values_list("number", "total_bytes").first()
            (number, total), data = newest or (run.entries_before, 0), codec.dump(None)
            place = {"number": number + 1, "total_bytes": total + _size(step.key, data), "at": clock.now()}
            run.stream_entries.create(kind=Kind.RESET.value, key=step.key, attempt=attempt + 1, data=data, **place)
            step.marks.append(f"{WITHDRAWN}{attempt}")
            step.save(update_fields=["marks"])


def _last_streamed(marks: Collection[str]) -> int:
    return max((int(mark.removeprefix(STREAMED)) for mark in marks if mark.startswith(STREAMED)), default=0)


def _size(key: str, data: bytes) -> int:
    return ROW_BYTES + len(key) + len(data)


class StepStream:
    """What a call adds. Its marks remember that for the next attempt, since a dead worker announces nothing."""

    def __init__(self, step: LiveStep) -> None:
        self._step, self._started = step, monotonic()
        self._held: deque[tuple[str, Any]] = deque()
        step.before_finish = self.flush
        self.reset()

    def reset(self) -> None:
        """Begins an attempt. If the call has streamed anything, readers are told to drop it."""
        marks = self._step.saved.marks if self._step.saved else ()
        earlier = _last_streamed(marks)
        self._attempt = max(self._step.attempt, earlier + 1)
        self._held.clear()
        self._latest_text = self._written_text = ""
        self._is_amid_answer = False
        if earlier and f"{WITHDRAWN}{earlier}" not in marks and self._can_commit():
            self._commit([(Kind.RESET, None)], f"{WITHDRAWN}{earlier}")

    def add(self, kind: str, data: Any = None) -> None:
        """Inside the user's transaction it is held, since a rollback would take the fence's count with it."""
        self.hold(kind, data)
        if self._ends_inside(self._step.session.secrets, self._environment) or not self._can_commit():
            return
        if awaiting.running_loop() is None:
            self.flush()
        elif not self._step.session.enclosing:
            # A step's own `asyncio.run`, on whose thread Django refuses queries.
            with ThreadPoolExecutor(1) as beside:
                beside.submit(awaiting.closing_connections, self.flush).result()

    def hold(self, kind: str, data: Any = None) -> None:
        """For the commit that finishes the call."""
        self._held.append((kind, data))
        if isinstance(data, str):
            longest = max(self._step.session.secrets.longest, self._environment.longest)
            self._latest_text = (self._latest_text + data)[-longest:]
        self._is_amid_answer = kind == Kind.TEXT

    def flush(self) -> None:
        """Only a model's words may stay held, since its answer ends with another entry."""
        if not self._held or (self._is_amid_answer and self._ends_inside(self._environment)):
            return
        entries = []
        with suppress(IndexError):  # The call's own threads may be taking them too.
            while self._held:
                entries.append(self._held.popleft())
        if entries:
            self._commit(self._masked(entries), f"{STREAMED}{self._attempt}")

    @cached_property
    def _environment(self) -> masking.Mask:
        return masking.of_environment()

    def _masked(self, entries: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """Readers may not have this worker's environment, so its secrets are never stored."""
        mask, before = self._environment, self._written_text
        texts = [data for _, data in entries if isinstance(data, str)]
        self._written_text = "".join([before, *texts])[-mask.longest :]
        written, *pieces = mask.pieces([before, *texts])
        if pieces and written != mask.text(before):  # Its first few characters are out already.
            pieces[0] = masking.MASK + pieces[0]
        shown = iter(pieces)
        return [(kind, next(shown) if isinstance(data, str) else mask.data(data)) for kind, data in entries]

    @property
    def age(self) -> float:
        return monotonic() - self._started

    def append_aside(self, entries: list[tuple[str, Any]]) -> None:
        """Entries that readers are not shown, and so need no reset. The call gets its row, and with that a page."""
        if self._can_commit():
            if self._step.saved is None:
                self._step.open(took=self.age)
            append(self._step.journal, self._step.key, self._attempt, entries)

    def _ends_inside(self, *masks: masking.Mask) -> bool:
        """A call may pass on the words of a model of its own, piece by piece."""
        text = self._latest_text
        return any(len(text) - mask.settled(text) >= TELLING_CHARACTERS for mask in masks)

    def _can_commit(self) -> bool:
        session = self._step.session
        # Another thread's connection does not see the rows of a test's transaction.
        sees_run = session.enclosing in (None, connections[DEFAULT_DB_ALIAS])
        return sees_run and not database.is_in_users_transaction(session)

    def _commit(self, entries: list[tuple[str, Any]], mark: str) -> None:
        step = self._step

        def with_mark() -> None:
            step.open(took=self.age)
            step.mark(mark)
            append(step.journal, step.key, self._attempt, entries)

        if step.saved and mark in step.saved.marks:
            append(step.journal, step.key, self._attempt, entries)
        else:
            step.journal.transaction(with_mark)
