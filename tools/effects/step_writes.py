"""A step that the guard sees writing gets an effect, and is from then on treated like a tool that declares nothing."""

import contextvars
import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from typing import Any, NoReturn

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from waypost.approvals import gate
from waypost.runs import awaiting, conf, context
from waypost.runs.database import clock, sql
from waypost.runs.declarations.definitions import StepDefinition
from waypost.runs.engine import retries, workspace
from waypost.runs.engine.interrupts import LeaseLost, Suspend
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.errors import DoNotRetry, Fail, Skip, UsageError, describe
from waypost.runs.guard import database, writes
from waypost.runs.guard.writes import Kind, Write
from waypost.runs.models import Step
from waypost.runs.models.step import WROTE
from waypost.runs.state import blobs, lifecycle
from waypost.runs.text import clean
from waypost.tools.definitions import UNREGISTERED, ToolDefinition
from waypost.tools.effects import approval, delivery, holding, late, ledger, restoring, settling
from waypost.tools.effects.action import Action
from waypost.tools.models import Effect

Status = Effect.Status

# A write that comes later than this after the last checks the lease again, and moves the time until which one may land.
FRESH_SECONDS = 1.0
ADVICE = "If that only reads, declare the step read_only=True; otherwise a @tool can say how to recover"
IS_HELD_BACK = """
    SELECT (stop <> '' AND NOT %s) OR paused OR EXISTS (SELECT FROM waypost_hold) FROM waypost_run WHERE id = %s"""


class _AsTool(ToolDefinition):
    ledger_version = UNREGISTERED


class _MayHaveBeenMade(writes.Stopped):
    """The run was restored from a backup."""


class _HeldBack(writes.Stopped):
    """Writes are on hold, or the run was paused or stopped."""


class _NeedsApproval(writes.Stopped):
    """The run is a fork, and this may be a write that its family has made."""


class StepWrites:
    def __init__(self, step: LiveStep, definition: StepDefinition) -> None:
        self._step, self._definition = step, definition
        self._lock = threading.RLock()
        self._first: Write | None = None
        self._out = 0
        self._recorded_at = float("-inf")
        self._returned: bool | None = None
        self._stopped: BaseException | None = None
        self._must_ask = False
        # The attempt that its latest write belongs to, and by when that write should be over.
        self._latest: tuple[int, float] | None = None

    @cached_property
    def _action(self) -> Action:
        own = self._definition
        timeout = min(own.timeout or self._step.session.step_timeout, conf.tool_timeout())
        tool = _AsTool(function=own.function, name=own.name, verify=own.verify, retry=own.retry, timeout=timeout)
        return Action(self._step, tool.with_secret(self._step.secret), self._step.arguments)

    def settle_earlier(self) -> bool:
        step = self._step
        if WROTE not in step.remember().marks or not (effect := self._action.reload()):
            return False
        step.on_finish = self._action.let_go
        if effect.status == Status.SENDING:
            self._change(Status.UNKNOWN, f"{effect.note} Its worker was lost after that.")
        if effect.status == Status.UNKNOWN and self._definition.read_only and ADVICE in effect.note:
            self._change(Status.PROPOSED, "The step is now declared read_only.")
        return self._settle()

    def authorise(self) -> bool:
        step, action = self._step, self._action
        if (family := action.family_writes) is None:
            return False
        if step.session.run.observe or gate.was_rejected(step):
            family.keep_earlier(step)
        if step.finished or step.session.run.observe:
            return step.finished
        if request := gate.decided(step):
            action.adopt_arguments(gate.approved_arguments(step, request))
            return False
        if family.has_equal(step) and not self._definition.read_only and family.needs(step):
            approval.request_if_needed(action)
        # Whether any other step writes shows only as it runs.
        self._must_ask = family.may_doubt(step)
        return False

    def on_write(self, write: Write) -> Callable[[], None] | None:
        if write.kind is Kind.HTTP and self._definition.read_only:
            return None
        if self._step.session.run.observe:
            writes.forbidden(
                "this run only observes. Declare it read_only=True if that only reads, or make it a @tool"
            )(write)
        place: Any = context.place()
        with self._lock:
            if self._returned:
                return None
            if self._returned is False:
                # It would act beside the next attempt.
                writes.log_stopped_thread(
                    f"Its code{write.line} {write.what}, but its attempt at {self._step} has failed"
                )
                raise Suspend
            if self._stopped:
                raise self._stopped
            # Noted first: a cancel then either stops the write here, or leaves the step to finish.
            place.has_written = True
            if not self._out and self._step.is_cancelled:
                self._stop(awaiting.Interrupted())
            if self._first is None:
                self._require_nothing_passed_over()
                if self._must_ask:
                    self._stop(_NeedsApproval())
                if restoring.doubts_step(self._step):
                    self._stop(_MayHaveBeenMade())
            # `read_only=True` would explain a request away, so any other write takes its place in the note.
            if self._first is None or (self._first.kind is Kind.HTTP and write.kind is not Kind.HTTP):
                self._first, self._recorded_at = write, float("-inf")
            if time.monotonic() > self._recorded_at + FRESH_SECONDS:
                self._record_now()
            self._out += 1
        return self._take_back

    def _stop(self, error: BaseException) -> NoReturn:
        """For good, even if the step swallows it."""
        place: Any = context.place()
        self._stopped = place.misuse = error
        raise error

    def _take_back(self) -> None:
        with self._lock:
            self._out -= 1

    def close(self) -> bool:
        with self._lock:
            self._returned = True
        self._doubt_if_overdue()
        return self._out > 0

    def _doubt_if_overdue(self) -> None:
        if self._out and self._latest:
            late.doubt_if_overdue(self._action, *self._latest)

    def after_return(self, value: Any) -> None:
        if self._out:
            outcome = ledger.outcome_of(self._action.tool, value)

            def record() -> Effect:
                effect = self._happened(outcome)
                workspace.hold_change(self._step)
                return effect

            self._action.effect = self._step.journal.transaction(record)
            delivery.deliver(self._action)
        elif self._first:
            self._did_nothing()

    def after_failure(self, error: BaseException, took: float) -> bool:
        with self._lock:
            self._returned = False
        self._doubt_if_overdue()
        step = self._step
        if isinstance(self._stopped, _HeldBack):
            if self._action.reload():
                self._did_nothing()
            holding.wait_or_hand_back(step)
        if isinstance(self._stopped, _NeedsApproval):
            if self._action.family_writes.needs(step):
                approval.request_if_needed(self._action)
            step.session.hand_back()
        if isinstance(self._stopped, _MayHaveBeenMade):
            step.journal.transaction(self._raise_doubt)
            return self.settle_earlier()
        if not self._out:
            if self._first:
                self._did_nothing()
            return False
        # The author's own word ends the step, so nothing is repeated. It does not say that nothing was written.
        gives_up = isinstance(error, DoNotRetry) and not isinstance(error, UsageError) and not _is_connectors(error)
        if gives_up or isinstance(error, Skip | Fail):
            step.on_finish = lambda: self._happened(ledger.outcome_of(None, None))
            return False
        retries.count_failure(step, error, took)
        self._change(Status.UNKNOWN, f"{self._note} It ended with {describe(error)}")
        return self._settle()

    @property
    def _note(self) -> str:
        assert self._first is not None
        advice = ADVICE if self._first.kind is Kind.HTTP else "A @tool can say how to recover"
        return clean(f"Its code{self._first.line} {self._first.what}. ({advice}.)")

    def _require_nothing_passed_over(self) -> None:
        """A step that was renamed under an open run would make its write again."""
        try:
            self._step.require_earlier_actions_visited(even_if_begun=True)
            if self._step.session.divergences:
                self._step.scope.suspend()
        except Suspend as suspend:
            self._stop(suspend)

    def _raise_doubt(self) -> None:
        restoring.raise_doubt(self._action)
        self._step.mark(WROTE)

    def _record_now(self) -> None:
        """Not through the journal, whose lock another branch may hold while it waits for this thread's connection."""
        started, link = time.monotonic(), connections[DEFAULT_DB_ALIAS]
        session = self._step.session
        is_apart = database.users_blocks(link, session) or awaiting.running_loop() or context.is_in_other_thread()
        if is_apart and session.enclosing:
            # Another connection could not see a test's transaction, so the end of the attempt records it.
            obstacle = self._held_back(session.enclosing.connection)
        elif is_apart:
            with ThreadPoolExecutor(1) as pool:
                obstacle = pool.submit(contextvars.Context().run, self._record_on_new_connection).result()
        else:
            was_free, obstacle = link.connection is None, self._record_if_allowed()
            if was_free:
                session.host.release_connection()
        if isinstance(obstacle, LeaseLost):
            session.interrupt = session.interrupt or obstacle
        if obstacle:
            self._stop(obstacle)
        self._recorded_at = started

    def _held_back(self, link: Any) -> BaseException | None:
        """Like a tool, a step that has begun to write goes on to its end."""
        values = [self._step.session.winding_down, self._step.session.run.id]
        return _HeldBack() if not self._out and link.execute(IS_HELD_BACK, values).fetchone()[0] else None

    def _record_on_new_connection(self) -> BaseException | None:
        """Not from the pool, all of whose connections may be held by steps that wait for this."""
        with closing(sql.leave_pool()):
            return self._record_if_allowed()

    @transaction.atomic
    def _record_if_allowed(self) -> BaseException | None:
        run = self._step.session.run
        sql.limit_idling(conf.lease())
        if lifecycle.lock(run.id).epoch != run.epoch:
            return LeaseLost()
        if not (obstacle := self._held_back(connections[DEFAULT_DB_ALIAS].connection)):
            self._latest = self._record().attempt, time.time() + self._action.timeout.total_seconds()
        return obstacle

    def _record(self) -> Effect:
        """With the run locked."""
        step, action, now = self._step, self._action, clock.now()
        values = step.values()
        fields = {name: values[name] for name in ("kind", "name", "inputs", "fingerprint")}
        marks = list(dict.fromkeys([*step.remember().marks, WROTE]))
        fields |= {"versions": json.loads(values["versions"]), "started_at": now, "marks": marks}
        Step.objects.update_or_create(
            run_id=step.session.run.id, key=step.key, defaults={"marks": marks}, create_defaults=fields
        )
        step.remember(stored_marks=marks)
        sent: dict[str, Any] = {"sent_at": now, "quiet_at": now + action.timeout, "note": self._note}
        effect = Effect.objects.filter(id=action.key).first()
        if effect is None:
            return action.add_effect(Status.SENDING, attempt=1, first_sent_at=now, **sent)
        if effect.status == Status.SENDING:
            Effect.objects.filter(id=effect.id).update(**sent)
        elif effect.status == Status.PROPOSED:
            # An operator may have accepted other arguments since the attempt that did nothing.
            arguments = blobs.pack(step.session.run.id, action.encoded_arguments())
            ledger.change(effect, Status.SENDING, attempt=effect.attempt + 1, arguments=arguments, **sent)
        return effect

    def _effect(self) -> Effect:
        """Inside a journal transaction."""
        return self._record() if self._first else Effect.objects.get(id=self._action.key)

    def _happened(self, outcome: dict[str, Any]) -> Effect:
        ledger.finish(effect := self._effect(), outcome, "")
        return effect

    def _did_nothing(self) -> None:
        self._change(Status.PROPOSED, "Nothing that it sent took effect.")
        self._step.on_finish = self._action.let_go

    def _change(self, status: str, why: str) -> None:
        def write() -> Effect:
            if (effect := self._effect()).status != Status.DONE:
                ledger.change(effect, status, why=why, note=clean(why) if status == Status.UNKNOWN else "")
            return effect

        self._action.effect = self._step.journal.transaction(write)

    def _settle(self) -> bool:
        action = self._action
        assert action.effect is not None
        if not settling.settle(self._step.session, action.tool, action.effect, action.arguments):
            self._step.scope.suspend()
        if action.effect.status == Status.DONE:
            workspace.recall_change(self._step, self._definition)
            delivery.deliver(action)
        return self._step.finished


def _is_connectors(error: BaseException) -> bool:
    """A connector speaks for one request, and another may have gone out before it."""
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    return frame is not None and frame.tb_frame.f_globals["__name__"].startswith("waypost.tools.connectors.")
