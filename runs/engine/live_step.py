"""One durable call: finding its record, replaying it, and recording its outcome."""

import json
from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NoReturn, TypeVar

from django.db.models import QuerySet

from waypost.runs import awaiting, codec, limits
from waypost.runs.declarations.parameters import Arguments, masked
from waypost.runs.declarations.secrets import values_of
from waypost.runs.engine import crashes, divergence, faults, saved_steps
from waypost.runs.engine.journal import NOW, fence
from waypost.runs.engine.saved_steps import SavedStep
from waypost.runs.engine.scope import FALLBACK_SCOPE, Scope
from waypost.runs.engine.session import Divergence
from waypost.runs.errors import Recordable, Skip, UsageError
from waypost.runs.guard import database
from waypost.runs.masking import SHORTEST
from waypost.runs.models import Reason, Step, Wait
from waypost.runs.models.step import ANY_ARGUMENTS, TIMEOUT
from waypost.runs.state import blobs, events, seam, waits
from waypost.runs.workspace import history
from waypost.runs.workspace.trees import Change

T = TypeVar("T")

# A longer argument is recorded by its start and its digest: it is nearly always an earlier result, stored already.
RECORDED_ARGUMENT_BYTES = 2048

INSERT_STEP = f"""
    INSERT INTO waypost_step AS step
        (run_id, key, kind, name, status, inputs, fingerprint, versions, started_at, due_at, ended_at)
    SELECT id, %(key)s, %(kind)s, %(name)s, %(status)s, %(inputs)s, %(fingerprint)s, %(versions)s::jsonb,
           {NOW} - %(took)s, %(due_at)s::timestamptz, CASE WHEN %(status)s <> 'in_progress' THEN now END
    FROM fence"""
OPEN_STEP = f"""{INSERT_STEP}
    ON CONFLICT (run_id, key) DO UPDATE SET due_at = coalesce(step.due_at, excluded.due_at) RETURNING id"""

OPEN = f"{fence()}, step AS ({OPEN_STEP}) SELECT * FROM fence"

PROGRESS = """, steps_done = steps_done + 1, live_checkpoints = live_checkpoints + 1 - {folded},
    crashes = 0, shared_crashes = 0, isolated = false, timed_out_calls = array_remove(timed_out_calls, %(key)s)"""


def record(more: str = "") -> str:
    """The parts that finish a call. `more` adds to its checkpoint's context."""
    return f"""step AS (
    {INSERT_STEP} ON CONFLICT (run_id, key) DO UPDATE
    SET status = excluded.status, ended_at = excluded.ended_at, fingerprint = excluded.fingerprint,
        versions = excluded.versions,
        inputs = CASE WHEN step.fingerprint = excluded.fingerprint THEN step.inputs ELSE excluded.inputs END
    RETURNING id
), checkpoint AS (
    INSERT INTO waypost_checkpoint (step_id, output, digest, via, agent_version, context, position)
    SELECT id, %(output)s, %(digest)s, %(via)s, %(agent_version)s, %(context)s::jsonb {more}, %(next_write)s FROM step
), event AS (
    INSERT INTO waypost_event (run_id, at, kind, key, data)
    SELECT id, now, 'step.finished', %(key)s, %(facts)s::jsonb FROM fence
)"""


ONE_MORE = PROGRESS.format(folded=0)
FINISH_PARTS = f"{fence(ONE_MORE)}, {record()}"
FINISH = f"{FINISH_PARTS} SELECT * FROM fence"


class LiveStep:
    def __init__(
        self,
        scope: Scope,
        kind: str,
        name: str,
        arguments: Arguments | None = None,
        *,
        versions: dict[str, Any] | None = None,
        key: str | None = None,
        secret: Collection[str] = (),
        given: Mapping[str, Any] | None = None,
    ) -> None:
        """`given` is the data behind the arguments. Replay compares that, as building them may draw a new id."""
        self.scope = scope
        self.session = scope.session
        self.journal = scope.session.journal
        self.kind = kind
        self.name = name
        self.arguments = arguments or {}
        self.versions = versions or {}
        self.secret = secret
        self._inputs = b""
        # Set by a caller that has rows of its own to close in the transaction that finishes the call.
        self.on_finish: Callable[[], object] | None = None
        # Its turn with the workspace while it has one, and what it has changed there.
        self.turn: Any = None
        self.change: Change | None = None
        # Writes what the call has emitted and could not yet commit.
        self.before_finish: Callable[[], object] | None = None
        # Whether an operator may go on without it once it is out of attempts.
        self.may_be_passed_over = False
        # Facts for the checkpoint, which whoever makes the call may add to.
        self.context: dict[str, Any] = {}
        try:
            self.fingerprint = "" if arguments is None else codec.fingerprint(arguments if given is None else given)
        except codec.Unstorable as error:
            raise UsageError(f"An argument of {kind} {name} cannot be stored: {error}.") from None
        self.key = key or scope.next_key(name)
        self.saved = self.session.saved.get(self.key)
        scope.unvisited.discard(self.key)
        if self.saved:
            self._compare_with(self.saved)
        if scope.call:
            scope.call.reach(self)
        if self.session.run.rehearsal and not self.finished and not self.session.dry_run:
            seam.above.fork(self.session).take_from_record(self)

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"

    @property
    def finished(self) -> bool:
        return self.saved is not None and self.saved.finished

    @property
    def attempt(self) -> int:
        return 1 + (self.saved.failures if self.saved else 0)

    @property
    def is_cancelled(self) -> bool:
        return self.scope.call is not None and self.scope.call.cancelled.done()

    def holds(self, key: str) -> bool:
        """Whether that is this call, or one that its fallback makes."""
        return key == self.key or key.startswith(self.key + FALLBACK_SCOPE)

    def _compare_with(self, saved: SavedStep) -> None:
        was, version = saved.version, self.versions.get("version", 1)
        if saved.kind != self.kind:
            self.session.halt(
                Reason.CODE_CHANGED,
                f"{self.key} was recorded as a {saved.kind}, and the code now calls a {self.kind}. "
                "A developer must restore the code, or give the new call another name.",
            )
        if saved.fingerprint != self.fingerprint and ANY_ARGUMENTS not in saved.marks:
            self._require_acceptance(saved, self.fingerprint, lambda: f"other arguments ({self._argument_changes()})")
        if was != version and saved.finished:
            self._require_acceptance(saved, f"version {version}", lambda: f"version {version}, not {was}")

    def _require_acceptance(self, saved: SavedStep, token: str, change: Callable[[], str]) -> None:
        if token not in saved.marks:
            words = (
                f"On replay, {self} was called with {change()}." if divergence.wants_description(self.session) else ""
            )
            self.session.divergences.append(Divergence((self.key,), token, words))

    def _argument_changes(self) -> str:
        recorded = self.journal.read(lambda: blobs.readable(self.rows().values_list("inputs", flat=True).get()))
        changes = list(codec.differences(recorded, codec.readable(self._abridged_inputs())))
        return "; ".join(changes[:3]) or "their types differ"

    def require_earlier_actions_visited(self, *, even_if_begun: bool = False) -> None:
        """A new action may be an old one under another key, after a rename or a changed `key=`."""
        if (even_if_begun or self.saved is None) and (missed := self.scope.unvisited_in_lineage()):
            missed = self.scope.call.missed(self, missed) if self.scope.call else missed
            divergence.note_unvisited(self.session, str(self), missed)
            for scope in self.scope.lineage():
                scope.unvisited -= missed

    def note_secrets(self, arguments: Arguments) -> None:
        """From now on they are masked throughout the run's tree. `arguments` has the defaults too."""
        values = {value for value in values_of(arguments, self.secret) if len(value) >= SHORTEST}
        if new := values - self.session.secrets.values:
            if not self.finished and not self.session.dry_run:
                self._require_plain_surroundings()
            self.session.add_secrets(new)

    def rows(self) -> QuerySet[Step]:
        return Step.objects.filter(run_id=self.session.run.id, key=self.key)

    def outcome(self, annotation: Any = Any) -> Any:
        """The recorded value, or the recorded error raised. The first pass gets it from here too."""
        saved = self.saved
        assert saved is not None
        if self.session.dry_run:
            self.session.dry_run.reused.append(self.key)
        if saved.status != saved_steps.VERIFIED:
            raise codec.decode(saved.output)
        try:
            return codec.decode(saved.output, annotation)
        except codec.Mismatch as error:
            self.session.halt(
                Reason.CODE_CHANGED,
                f"The recorded result of {self} does not fit its annotation ({error}). "
                "A developer must make the annotation accept it; then an operator can resume.",
            )

    def go_live(self, retry: str | None = None) -> None:
        """Replay is over for this call. Returns only if it may now do its work."""
        session = self.session
        self.scope.check()
        self._require_plain_surroundings()
        self.check_order()
        if session.divergences:
            self.scope.suspend()
        if wait := session.waits.get(self.key):
            if session.dry_run:
                session.dry_run.waiting.append(f"{self.key}: {wait.detail}")
            self.scope.suspend()
        if session.dry_run:
            if not any(line.startswith(f"{self.key}: ") for line in session.dry_run.looked_up):
                session.dry_run.next_calls.append(f"{self} ({'again' if self.saved else 'new'})")
            self.scope.suspend()
        for scope in self.scope.lineage():
            if scope.caught_up:
                scope.caught_up.set()
        session.give_way_if_due()
        session.go_on_at(self.key)
        crashes.stop_loop_at_call(session, self.key, retry)
        if session.steps_done >= limits.STEPS_PER_RUN and not session.winding_down:
            session.halt(
                Reason.ERROR,
                f"The run has made {limits.STEPS_PER_RUN:,} steps, which is the limit. An operator can cancel it; "
                "a developer can spread the work over child runs.",
            )
        if session.may_have_step_cap and not session.winding_down:
            seam.above.count_step(self)
        if self.saved is None and (place := self.scope.place_for_new_call()):
            self.journal.transaction(lambda: self._open_at(place))
        self.reach(faults.Point.BEFORE_CALL)

    def _open_at(self, place: str) -> None:
        self.open()
        self.mark(place)

    def check_order(self) -> None:
        """Whether the calls that led here may have got each other's records."""
        if self.kind == TIMEOUT or (self.scope.call and not self.scope.call.is_in_order):
            return
        if self.saved is None:
            self.scope.order.check_added(self.key, self.fingerprint)
        for scope in self.scope.lineage():
            scope.order.check_removed()
            if self.session.dry_run and self.saved:
                self.session.dry_run.passed_over |= scope.order.passed_over(scope.unvisited)

    def _require_plain_surroundings(self) -> None:
        if database.is_in_users_transaction(self.session):
            self.scope.refuse(f"calls {self} inside a transaction", "Move the transaction into a step or a tool")
        if awaiting.running_loop() not in (None, self.session.outer_loop):
            self.scope.refuse(f"calls {self} on an event loop of its own", "Make the agent async, or use asyncio.run")

    def reach(self, point: faults.Point) -> None:
        faults.reach(point, self.session.run.id, self.key)

    def _abridged_inputs(self) -> bytes:
        arguments = masked(self.arguments, self.secret)
        data = codec.dump(codec.to_tree(arguments, detailed=self.kind == "source"))
        if len(data) <= RECORDED_ARGUMENT_BYTES or self.kind == "source":
            return data
        return codec.encode({name: _abridged(value) for name, value in arguments.items()})

    def values(self, status: str = Step.Status.IN_PROGRESS, took: float = 0) -> dict[str, Any]:
        """The values that INSERT_STEP needs."""
        inputs = self._inputs = self._inputs or self._abridged_inputs()
        return {
            "key": self.key,
            "kind": self.kind,
            "name": self.name,
            "status": str(status),
            "inputs": self.pack(inputs) if self.kind == "source" else inputs,
            "fingerprint": self.fingerprint,
            "versions": _as_json(self.versions),
            "took": timedelta(seconds=took),
            "due_at": None,
        }

    def pack(self, data: bytes) -> bytes:
        if not blobs.needs_packing(data):
            return data
        return self.journal.read(lambda: blobs.pack(self.session.run.id, data))

    def remember(self, **fields: Any) -> SavedStep:
        if self.saved is None:
            self.saved = SavedStep(self.key, self.kind, self.name, Step.Status.IN_PROGRESS, self.fingerprint)
            self.session.saved[self.key] = self.saved
        for name, value in fields.items():
            setattr(self.saved, name, value)
        return self.saved

    def mark(self, token: str, *, present: bool = True) -> None:
        """Keeps a fact with the call's row, or drops it."""
        marks = [one for one in self.remember().marks if one != token] + [token] * present
        self.journal.transaction(lambda: self.rows().update(marks=marks))
        self.remember(stored_marks=marks)

    def open(self, *, due_at: datetime | None = None, took: float = 0) -> None:
        """Makes sure that the call has a row, before anything refers to it."""
        self.journal.statement(OPEN, self.values(took=took) | {"due_at": due_at})
        self.remember(**({"due_at": due_at} if due_at else {}))

    def finish(
        self,
        output: bytes,
        *,
        status: str = Step.Status.VERIFIED,
        via: str = "",
        took: float = 0,
        sql: str = FINISH,
        **more: Any,
    ) -> None:
        """Commits fence, step, checkpoint and event as one statement, unless the fence of `sql` has a condition."""
        if self.before_finish:
            self.before_finish()
        run, stored = self.session.run, self.pack(output)
        checkpoint = {
            "output": stored,
            "digest": saved_steps.seal(run.id, self.key, status, self.fingerprint, stored),
            "via": via,
            "agent_version": run.version,
            "context": _as_json(self.context),
            "facts": _ending(status, via),
        }
        values = self.values(status, took) | checkpoint | more
        numbered = self.scope.call.place if self.scope.call else None
        if self.on_finish or self.change:

            def close() -> None:
                self._close_rows(status)
                self.journal.statement(sql, values, numbered)

            self.journal.transaction(close)
        elif not self.journal.statement(sql, values, numbered):
            return
        # Counted first, so that the cap on steps never misses a call that no longer looks under way.
        self.session.steps_done += 1
        self.remember(status=status, output=output, via=via)
        self.session.made_progress = True

    def _close_rows(self, status: str) -> None:
        if self.on_finish:
            self.on_finish()
        if self.change and status == Step.Status.VERIFIED:
            history.record(self.session.run.id, self.key, self.change)

    def fail(self, error: Recordable, **options: Any) -> None:
        status = Step.Status.SKIPPED if isinstance(error, Skip) else Step.Status.FAILED
        self.finish(codec.encode(error), status=status, **options)

    def conclude(self, annotation: Any = Any) -> Any:
        """After `finish` or `fail` has committed: what the agent gets."""
        self.leave()
        try:
            return self.outcome(annotation)
        finally:
            # This pass never reads it again, and a long run would otherwise keep every result in memory.
            self.remember(output=None)

    def leave(self) -> None:
        self.reach(faults.Point.AFTER_CHECKPOINT)
        self.session.back_in_agent_code()

    def add_wait(self, reason: str, detail: str, *, due_at: datetime | None = None, **data: Any) -> Wait:
        """Inside a journal transaction, where the caller has found that the call cannot go on."""
        self.open()
        return waits.add(self.session.run.id, self.key, reason, detail, due_at=due_at, **data)

    def decide(self, work: Callable[[], T | Wait]) -> T:
        """Runs `work` under the run's lock, so that no wake-up can fall between its check and its wait."""
        decision = self.journal.transaction(work)
        if isinstance(decision, Wait):
            self.session.waits[self.key] = decision
            self.scope.suspend()
        return decision

    def wait(self, reason: str, detail: str, *, due_at: datetime | None = None, **data: Any) -> NoReturn:
        """Suspends this branch until that time, or with a blocking reason until an operator acts."""
        self.decide(lambda: self.add_wait(reason, detail, due_at=due_at, **data))
        raise AssertionError("A wait always suspends.")

    def log(self, kind: str, /, **data: Any) -> None:
        events.log(self.session.run.id, kind, self.key, **data)


@cache
def _ending(status: str, via: str) -> str:
    return json.dumps({"status": status} | ({"via": via} if via else {}))


def _as_json(facts: dict[str, Any]) -> str:
    return json.dumps(facts) if facts else "{}"


def _abridged(value: Any) -> Any:
    data = codec.dump(codec.to_tree(value))
    if len(data) <= RECORDED_ARGUMENT_BYTES:
        return value
    return f"{data[:200].decode(errors='ignore')}… ({len(data):,} bytes, SHA-256 {codec.digest(data)[:16]})"
