"""One pass over a run: from its claim until it waits, ends or is handed back."""

import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NoReturn

from django.db import DEFAULT_DB_ALIAS, connection, connections

from waypost.runs import awaiting, conf, context
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.engine import log_lines, long_calls
from waypost.runs.engine.interrupts import Cancelled, Halt, HandBack, Interrupt, JournalError, LeaseLost
from waypost.runs.engine.journal import Journal
from waypost.runs.engine.saved_steps import SavedStep
from waypost.runs.engine.stopping import Stopping
from waypost.runs.engine.watch import Activity, Host
from waypost.runs.guard import database, hooks
from waypost.runs.masking import Mask
from waypost.runs.models import Reason, Run, Wait
from waypost.runs.state import blobs, secrets
from waypost.runs.text import sentence

SLICE_SECONDS = 10.0
# A long replay earns a longer slice, so that replay never takes most of a run's time.
SLICE_PER_REPLAY = 10


@dataclass(frozen=True)
class Divergence:
    # The steps that `resume --accept` marks, and what with.
    keys: tuple[str, ...]
    token: str
    # Only the first few are put into words.
    description: str


@dataclass
class DryRun:
    """What a pass would do, found by one that writes nothing and calls no step or tool."""

    read_sources: bool = True
    accept: bool = False
    # Whether to go on as if a sleep that is under way were over.
    past_sleeps: bool = False
    # Recorded calls that the code had left behind when it came to one that is under way.
    passed_over: set[str] = field(default_factory=set)
    reused: list[str] = field(default_factory=list)
    looked_up: list[str] = field(default_factory=list)
    next_calls: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    blocks: list[tuple[str, str]] = field(default_factory=list)
    ending: str = ""


class Inside(context.entered):
    def __exit__(self, *raised: object) -> None:
        super().__exit__()
        place: Any = self._place
        place.ended = True
        del long_calls.under_way[id(place)]
        if place.idle:
            place.idle.end(place)
        if (stopping := place.stopping) or isinstance(raised[1], awaiting.Interrupted):
            (stopping or Stopping(place)).end_programs()
        place.session.back_in_agent_code()
        if lines := place.memo.get(log_lines.IN_MEMO):
            lines.write(is_last=True)
        if stopping and (stopping.was_told or stopping.was_forced):
            place.session.end_pass(Cancelled())
        if place.misuse and raised[1] is not place.misuse and not isinstance(raised[1], Interrupt):
            raise place.misuse


class Session:
    def __init__(self, run: Run, agent: AgentDefinition, host: Host, dry_run: DryRun | None = None) -> None:
        hooks.install()
        self.run = run
        self.agent = agent
        self.host = host
        self.dry_run = dry_run
        self.journal = Journal(run, host, self._abort)
        # The connection whose transaction the whole pass runs in, as in a test. Another thread must borrow it.
        self.enclosing = connections[DEFAULT_DB_ALIAS] if connection.in_atomic_block else None
        self.open_blocks, self.outer_loop = database.open_blocks(), awaiting.running_loop()
        self.saved: dict[str, SavedStep] = {}
        self.waits: dict[str, Wait] = {}
        # The key of the last finished turn, by its loop's key.
        self.last_turns: dict[str, str] = {}
        # For the apps above to keep what they load once per pass.
        self.memo: dict[str, Any] = {}
        self.divergences: list[Divergence] = []
        self.interrupt: Interrupt | None = None
        # The blocks of the whole run. They are written as it parks, which no transaction of the user's can roll back.
        self.halts: list[tuple[str, str, dict[str, Any]]] = []
        # Each waits for a thread that the agent's own code started, for at most that many seconds.
        self.background: list[Callable[[float], object]] = []
        # Calls of async steps and tools that nothing has awaited yet, each with the words for that.
        self.unawaited: dict[object, tuple[Coroutine[Any, Any, Any], str]] = {}
        # The waits for a signal that were cancelled. One that such a wait has taken is there for the next.
        self.given_back: set[str] = set()
        # Unwound when the agent's code has ended.
        self.closing = ExitStack()
        # The log of this resume, until it is known at which call the run goes on.
        self.unlogged: list[Callable[[str], None]] = []
        self.winding_down = False
        self.made_progress = False
        self.steps_done = run.steps_done
        self.may_have_step_cap = getattr(run, "may_have_step_cap", False)
        self.resume_seconds = run.resume_seconds
        # What is secret in its tree, as of the claim and the calls since. Logs find it through the run.
        if "secrets" not in vars(run):
            vars(run)["secrets"] = secrets.mask(run.id)
        self.secrets: Mask = vars(run)["secrets"]
        # Recorded sources that this pass has yet to read again.
        self.stale_sources: set[str] = set()
        self._progress: tuple[int, int | None] | None = None
        self._progress_saved = 0.0
        self.started = time.monotonic()
        self.replay_seconds: float | None = None
        self._slice_end = 0.0
        self.step_timeout = conf.step_timeout()
        self._forgot_timeouts = False

    @property
    def reads_again(self) -> bool:
        """Whether sources and tools' targets are read anew. A run that was only handed back has not waited."""
        return self.dry_run.read_sources if self.dry_run else self.run.cause != Run.Cause.HANDBACK

    def check(self) -> None:
        """Once the pass is over, it stays over, even for code that swallowed the news."""
        if self.interrupt is not None:
            raise type(self.interrupt)(*self.interrupt.args)

    def check_journal(self) -> None:
        if isinstance(self.interrupt, LeaseLost | JournalError):
            self.check()

    def go_on_at(self, key: str) -> None:
        """With no key, the pass has come to no call that it could make."""
        if self.unlogged and not isinstance(self.interrupt, LeaseLost | JournalError):
            writes, self.unlogged = self.unlogged, []
            while writes:
                writes.pop()(key)

    def hand_back(self) -> NoReturn:
        self.end_pass(HandBack())

    def end_pass(self, interrupt: Interrupt) -> NoReturn:
        self.interrupt = self.interrupt or interrupt
        raise interrupt

    def halt(self, reason: str, detail: str, **data: Any) -> NoReturn:
        """Blocks the whole run."""
        if self.dry_run:
            self.dry_run.blocks.append((reason, detail))
        self.halts.append((reason, detail, data))
        self.end_pass(Halt())

    def refuse(self, problem: str) -> NoReturn:
        """Blocks the run on code that cannot be made durable. It needs no database, so any thread may call it."""
        if isinstance(place := context.place(), context.InCall):
            place.misuse = Halt()
        self.halt(
            Reason.ERROR, f"{sentence(problem)} It was stopped before that. After the fix, an operator can resume."
        )

    def unpack(self, stored: bytes | memoryview) -> bytes:
        try:
            return self.journal.read(lambda: blobs.unpack(stored))
        except blobs.BlobDamaged as error:
            self.halt(Reason.CHECKPOINT_CORRUPT, f"{error} An operator can restore them from a backup and resume.")

    def add_secrets(self, values: set[str]) -> None:
        if not self.dry_run:
            self.journal.read(lambda: secrets.add(self.run.tree_id, values))
        self.secrets.add(values)

    def forget_timeout(self, key: str) -> None:
        """Inside the journal transaction that deals with it."""
        if key in self.run.timed_out_calls or self._forgot_timeouts:
            self._forgot_timeouts = True
            self.run.timed_out_calls = [one for one in self.run.timed_out_calls if one != key]
            Run.objects.filter(id=self.run.id).update(timed_out_calls=self.run.timed_out_calls)

    def note_progress(self, done: int, total: int | None) -> None:
        self._progress = (done, total)
        self.save_progress()

    def save_progress(self) -> None:
        """At most twice a second, and not during replay, which would walk the figure back."""
        due = time.monotonic() > self._progress_saved + 0.5
        if self._progress and due and self.replay_seconds is not None and not connection.in_atomic_block:
            fields, self._progress, self._progress_saved = self.progress_fields(), None, time.monotonic()
            self.journal.read(lambda: Run.objects.filter(id=self.run.id, epoch=self.run.epoch).update(**fields))

    def progress_fields(self) -> dict[str, Any]:
        return dict(zip(("progress_done", "progress_total"), self._progress or (), strict=False))

    def give_way_if_due(self) -> None:
        """Before new work: ends the pass if the run was called off, the worker is stopping, or its time is up."""
        self.check()
        now = time.monotonic()
        if self.replay_seconds is None:
            self.replay_seconds = now - self.started
            self.resume_seconds += self.replay_seconds * bool(self.saved)
            self._slice_end = now + max(SLICE_SECONDS, SLICE_PER_REPLAY * self.replay_seconds)
        if self.journal.called_off and not self.winding_down:
            self.hand_back()
        if self.host.stopping or (self.host.isolated and self.made_progress):
            self.hand_back()
        if now > self._slice_end and self.made_progress:
            if self.journal.woken or self.journal.read(lambda: self.host.has_queue(self.run)):
                self.hand_back()
            self._slice_end = now + 1
        self.save_progress()

    def inside(self, key: str, place: context.InCall, timeout: timedelta, since: float | None = None) -> "Inside":
        """Around a user's function. The host ends the process rather than let it outlive its timeout."""
        self.host.release_connection()
        place.key, place.deadline = key, (since or time.monotonic()) + timeout.total_seconds()
        self.host.report(Activity(key, place.deadline, place.may_write))
        long_calls.under_way[id(place)] = place
        return Inside(place)

    def consult(self, key: str, label: str, timeout: timedelta, function: Callable[[], Any]) -> Any:
        """Runs a user's option, such as a look-up, which may read the outside but makes no durable call."""
        with self.inside(key, context.InCall(self, label), timeout):
            return context.apart(function)

    def back_in_agent_code(self) -> None:
        self.host.report(Activity(deadline=time.monotonic() + self.step_timeout.total_seconds()))

    def _abort(self, interrupt: Interrupt) -> None:
        if not isinstance(self.interrupt, LeaseLost | JournalError):
            self.interrupt = interrupt
