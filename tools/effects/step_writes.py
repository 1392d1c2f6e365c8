"""A step that the guard sees writing gets an effect, and is from then on treated like a tool that declares nothing."""

import contextvars
import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from waypost.runs import conf, context
from waypost.runs.database import clock, sql
from waypost.runs.declarations.definitions import StepDefinition
from waypost.runs.engine import retries
from waypost.runs.engine.interrupts import LeaseLost, Suspend
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.errors import DoNotRetry, Fail, Skip, UsageError, describe
from waypost.runs.guard import database, writes
from waypost.runs.guard.writes import Kind, Write
from waypost.runs.models import Step
from waypost.runs.models.step import WROTE
from waypost.runs.state import lifecycle
from waypost.runs.text import clean
from waypost.tools.definitions import UNREGISTERED, ToolDefinition
from waypost.tools.effects import delivery, ledger, restoring, settling
from waypost.tools.effects.action import Action
from waypost.tools.models import Effect

Status = Effect.Status

# A write that comes later than this after the last checks the lease again, and moves the time until which one may land.
FRESH_SECONDS = 1.0
ADVICE = "If that only reads, declare the step read_only=True; otherwise a @tool can say how to recover"


class _AsTool(ToolDefinition):
    ledger_version = UNREGISTERED


class _MayHaveBeenMade(BaseException):
    """Stops a step before its first write, in a run that was restored from a backup."""


class StepWrites:
    def __init__(self, step: LiveStep, definition: StepDefinition) -> None:
        self._step, self._definition = step, definition
        self._lock = threading.RLock()
        self._first: Write | None = None
        self._out = 0
        self._recorded_at = float("-inf")
        self._returned: bool | None = None
        self._doubted = False

    @cached_property
    def _action(self) -> Action:
        own = self._definition
        timeout = min(own.timeout or conf.step_timeout(), conf.tool_timeout())
        tool = _AsTool(function=own.function, name=own.name, verify=own.verify, retry=own.retry, timeout=timeout)
        return Action(self._step, tool.with_secret(self._step.secret), self._step.arguments)

    def settle_earlier(self) -> bool:
        step = self._step
        if WROTE not in step.remember().marks or not (effect := self._action.reload()):
            return False
        step.on_finish = self._action.let_go
        if effect.status == Status.SENDING:
            self._change(Status.UNKNOWN, f"Its worker was lost after {effect.note}")
        if effect.status == Status.UNKNOWN and self._definition.read_only and effect.note.endswith(ADVICE):
            self._change(Status.PROPOSED, "The step is now declared read_only.")
        return self._settle()

    def on_write(self, write: Write) -> Callable[[], None] | None:
        if self._returned or (write.kind is Kind.HTTP and self._definition.read_only):
            return None
        if self._step.session.run.observe:
            writes.forbidden(
                "this run only observes. Declare it read_only=True if that only reads, or make it a @tool"
            )(write)
        with self._lock:
            if self._returned is False:
                raise Suspend  # From a thread that outlived a failed attempt, and would act beside the next.
            if self._first is None:
                self._require_nothing_passed_over()
                self._require_nothing_lost()
                self._first = write
            if time.monotonic() > self._recorded_at + FRESH_SECONDS:
                self._record_now()
            self._out += 1
        return self._take_back

    def _take_back(self) -> None:
        with self._lock:
            self._out -= 1

    def close(self) -> bool:
        with self._lock:
            self._returned = True
            return self._out > 0

    def after_return(self, value: Any) -> None:
        if self._out:
            outcome = ledger.outcome_of(self._action.tool, value)
            self._action.effect = self._step.journal.transaction(lambda: self._happened(outcome))
            delivery.deliver(self._action)
        elif self._first:
            self._did_nothing()

    def after_failure(self, error: BaseException, took: float) -> bool:
        with self._lock:
            self._returned = False
        step = self._step
        if self._doubted:
            step.journal.transaction(self._raise_doubt)
            return self.settle_earlier()
        # Retry is not believed: until a step writes, it is what any trouble is reported as.
        said_so = isinstance(error, DoNotRetry) and not isinstance(error, UsageError) and not _is_connectors(error)
        if not self._out or said_so:
            if self._first:
                self._did_nothing()
            return False
        if isinstance(error, Skip | Fail):
            step.on_finish = lambda: self._happened(ledger.outcome_of(None, None))
            return False
        retries.count_failure(step, error, took)
        self._change(Status.UNKNOWN, f"It ended with {describe(error)}, after {self._note}")
        return self._settle()

    @property
    def _note(self) -> str:
        assert self._first is not None
        advice = ADVICE if self._first.kind is Kind.HTTP else "A @tool can say how to recover"
        return clean(f"the point{self._first.line} where it {self._first.what}. {advice}")

    def _require_nothing_passed_over(self) -> None:
        """A step that was renamed under an open run would make its write again."""
        self._step.require_earlier_actions_visited()
        if self._step.session.divergences:
            place: Any = context.place()
            place.misuse = Suspend()
            self._step.scope.suspend()

    def _require_nothing_lost(self) -> None:
        if restoring.doubts_step(self._step):
            place: Any = context.place()
            self._doubted, place.misuse = True, _MayHaveBeenMade()
            raise place.misuse

    def _raise_doubt(self) -> None:
        restoring.raise_doubt(self._action)
        self._step.mark(WROTE)

    def _record_now(self) -> None:
        """Not through the journal, whose lock another branch may hold while it waits for this thread's connection."""
        started, link = time.monotonic(), connections[DEFAULT_DB_ALIAS]
        if self._step.session.enclosing:
            return  # A test's transaction survives no crash, and the end of the attempt records it.
        if link.in_atomic_block or database.running_loop() or context.is_in_other_thread():
            with ThreadPoolExecutor(1) as pool:
                is_ours = pool.submit(contextvars.Context().run, self._record_on_new_connection).result()
        else:
            was_free, is_ours = link.connection is None, self._record_if_ours()
            if was_free:
                self._step.session.host.release_connection()
        if not is_ours:
            place: Any = context.place()
            place.misuse = LeaseLost()
            self._step.session.end_pass(place.misuse)
        self._recorded_at = started

    def _record_on_new_connection(self) -> bool:
        """Not from the pool, all of whose connections may be held by steps that wait for this."""
        link: Any = connections[DEFAULT_DB_ALIAS].copy()
        link.settings_dict["OPTIONS"].pop("pool", None)
        connections[DEFAULT_DB_ALIAS] = link
        try:
            return self._record_if_ours()
        finally:
            link.close()

    @transaction.atomic
    def _record_if_ours(self) -> bool:
        run = self._step.session.run
        sql.limit_idling(conf.lease())
        if is_ours := lifecycle.lock(run.id).epoch == run.epoch:
            self._record()
        return is_ours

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
            ledger.change(effect, Status.SENDING, attempt=effect.attempt + 1, **sent)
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
            delivery.deliver(action)
        return self._step.finished


def _is_connectors(error: BaseException) -> bool:
    """A connector speaks for one request, and another may have gone out before it."""
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    return frame is not None and frame.tb_frame.f_globals["__name__"].startswith("waypost.tools.connectors.")
