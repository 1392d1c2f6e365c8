"""Plays everybody that a parked run waits for: reviewers, senders of signals, receivers, an operator, and time."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.db.models import F

from waypost import reports
from waypost.approvals import decisions
from waypost.approvals.models import Request
from waypost.runs import codec
from waypost.runs.control import operating, signals
from waypost.runs.database import clock
from waypost.runs.errors import Refused
from waypost.runs.models import Reason, Step, Wait
from waypost.testing.crash.names import Names
from waypost.testing.crash.trace import RETURNED, Trace
from waypost.testing.sandbox import approve_fully, reviewer_for
from waypost.tools.effects import resolving, resuming
from waypost.tools.models import Effect

NO_ANSWER: Any = object()
TIMED = (Reason.TIMER, Reason.SIGNAL, Reason.TOOL, Reason.CHILDREN)
# Blocks that are Waypost's right answer to a fault.
FOR_A_PERSON = (Reason.EFFECT_UNKNOWN, Reason.RETRIES_EXHAUSTED, Reason.CRASH_LOOP, Reason.BUDGET_EXCEEDED)


@dataclass(frozen=True)
class Script:
    """Each value may be a function of the wait, the request or the effect, as `show --json` reports them."""

    signals: Mapping[str, Any] = field(default_factory=dict)
    answer: Any = NO_ANSWER
    completions: Mapping[str, Any] = field(default_factory=dict)


def _resolve(value: Any, report: reports.Report) -> Any:
    return value(report) if callable(value) else value


class Responder:
    def __init__(self, script: Script, trace: Trace, names: Names) -> None:
        self.script = script
        self.trace = trace
        self.names = names
        self.needed_a_person: list[str] = []
        self._resumed = False

    def act(self, waits: list[Wait]) -> bool:
        """With every run parked. False if nothing more can happen."""
        # Faults are repaired first, so that approvals and signals find the run where they found the reference.
        if sum(self._repair(wait) for wait in waits):
            return True
        if any(wait.blocks for wait in waits):
            return False
        return sum(self._supply(wait) for wait in waits) > 0 or self._skip_ahead(waits)

    def _repair(self, wait: Wait) -> bool:
        call = self.names.call(wait.run_id, wait.key)
        fault = self.trace.fault
        if wait.reason == Reason.SETTLING:
            # A call that only waits for room under a cap has no outcome to settle.
            unknown = Effect.objects.filter(run=wait.run_id, step_key=wait.key, status=Effect.Status.UNKNOWN)
            if effect := unknown.first():
                self._shorten_settling(wait, effect, call)
        elif wait.reason == Reason.RETRY and fault and fault["call"] == call and self.trace.starts(call) == 1:
            # Only the back-off from our own fault: any other may be what a real receiver needs.
            Wait.objects.filter(id=wait.id).update(due_at=clock.expression())
        elif wait.reason in FOR_A_PERSON and fault:
            if (note := f"{wait.reason} at {call}" if not wait.halts else wait.reason) not in self.needed_a_person:
                self.needed_a_person.append(note)
            return self._operate(wait, call)
        return wait.reason in (Reason.SETTLING, Reason.RETRY, Reason.PROVIDER)

    def _shorten_settling(self, wait: Wait, effect: Effect, call: str) -> None:
        """A request that was never made cannot land, and one that was answered needs only `settle`, for the look-up."""
        tool, returns = resuming.tool_of(effect), self.trace.returns(call)
        left = timedelta(0)
        is_step = Step.objects.filter(run=wait.run_id, key=wait.key, kind__in=("step", "source")).exists()
        if self.trace.starts(call) and not is_step and (tool is None or tool.lookup):
            if tool is None or len(returns) < self.trace.starts(call):
                return
            left = tool.settle_time - timedelta(seconds=time.monotonic() - returns[-1]["at"])
        quiet = clock.now() + max(left, timedelta(0))
        if Effect.objects.filter(id=effect.id, quiet_at__gt=quiet + timedelta(seconds=0.1)).update(quiet_at=quiet):
            Wait.objects.filter(id=wait.id, due_at__gt=quiet).update(due_at=quiet)

    def _operate(self, wait: Wait, call: str) -> bool:
        """As an operator who knows the truth, so that the rest of the run is tested too."""
        if wait.reason == Reason.EFFECT_UNKNOWN:
            effect, results = Effect.objects.get(id=wait.topic), self.trace.of(call, RETURNED)
            if results:
                resolving.happened(effect, codec.from_tree(results[-1]["value"], Any), actor="crashtest")
            elif not self.trace.starts(call):
                resolving.did_not_happen(effect, effect.attempt, actor="crashtest")
            return bool(results) or not self.trace.starts(call)
        if self._resumed or wait.reason == Reason.BUDGET_EXCEEDED:
            return False
        self._resumed = True
        operating.resume(wait.run, actor="crashtest")
        return True

    def _supply(self, wait: Wait) -> bool:
        script = self.script
        if wait.reason == Reason.APPROVAL:
            self._decide(Request.objects.get(run=wait.run_id, step_key=wait.key, status=Request.Status.PENDING))
            return True
        if wait.reason == Reason.SIGNAL and wait.topic in script.signals:
            return signals.send(wait.run, wait.topic, _resolve(script.signals[wait.topic], reports.wait_report(wait)))
        if wait.reason == Reason.TOOL:
            pending = Effect.objects.filter(run=wait.run_id, step_key=wait.key, status=Effect.Status.PENDING)
            if effect := pending.filter(tool__in=script.completions).first():
                result = _resolve(script.completions[effect.tool], reports.effect_report(effect))
                return resolving.complete(effect.key, result)
        return False

    def _decide(self, request: Request) -> None:
        if request.kind == Request.Kind.APPROVAL:
            approve_fully(request, None)
        elif self.script.answer is NO_ANSWER:
            raise Refused(f'The agent asks "{request.summary}". Give crashtest an answer: --answer JSON, or answer=.')
        else:
            answer = _resolve(self.script.answer, reports.request_report(request))
            decisions.answer(request, reviewer_for(request), codec.readable(codec.encode(answer)))

    def _skip_ahead(self, waits: list[Wait]) -> bool:
        """To the next timer or timeout. Keys and settle times stay on the real clock, as their receivers do."""
        timed = [wait for wait in waits if wait.reason in TIMED and wait.due_at]
        if timed:
            gap = max(min(wait.due_at for wait in timed if wait.due_at) - clock.now(), timedelta(0))
            Wait.objects.filter(id__in=[wait.id for wait in timed]).update(due_at=F("due_at") - gap)
            Step.objects.filter(status=Step.Status.IN_PROGRESS).update(due_at=F("due_at") - gap)
        elif not self.trace.fault and (unsent := next((w.topic for w in waits if w.reason == Reason.SIGNAL), None)):
            raise Refused(f"The agent waits for the signal {unsent}. Give it: --signal {unsent}=JSON, or signals=.")
        return bool(timed)
