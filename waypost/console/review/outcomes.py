"""What came of a decision. An approval is not yet an action, and a reviewer is told which of the two it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import Q

from waypost.approvals.models import Request
from waypost.runs.control.explain import served_now
from waypost.runs.models import Step, Wait
from waypost.runs.state import routing
from waypost.runs.text import sentence
from waypost.tools.models import Effect, Hold


@dataclass(frozen=True)
class Outcome:
    tone: str
    title: str
    detail: str = ""
    reference: str = ""


CLOSED: dict[str, Outcome] = {
    Request.Status.REJECTED: Outcome("neutral", "Not carried out", "The agent is told the reason."),
    Request.Status.EXPIRED: Outcome("warning", "Not carried out", "Nobody decided before its deadline."),
    Request.Status.WITHDRAWN: Outcome("neutral", "Withdrawn", "Its run no longer asks for this."),
    Request.Status.EDITED: Outcome("info", "Replaced by an edit", "These arguments will not be used."),
}


def outcomes(requests: Sequence[Request]) -> dict[Any, Outcome]:
    """By request id, for those that are closed, in a fixed number of queries."""
    closed = [one for one in requests if one.status != Request.Status.PENDING]
    if not closed:
        return {}
    facts = Facts(closed)
    return {one.id: facts.outcome(one) for one in closed}


class Facts:
    def __init__(self, requests: Sequence[Request]) -> None:
        runs, keys = {one.run_id for one in requests}, {one.step_key for one in requests}
        effects = Effect.objects.filter(run__in=runs, step_key__in=keys).defer("arguments", "result")
        steps = Step.objects.filter(run__in=runs, key__in=keys).defer("inputs", "checkpoint__output")
        waits = Wait.objects.filter(Q(key__in=keys) | Q(key__startswith="!"), run__in=runs, closed_at=None)
        self.effects = {(one.run_id, one.step_key): one for one in effects}
        self.steps = {(one.run_id, one.key): one for one in steps.select_related("checkpoint")}
        self.waits = {(one.run_id, "!" if one.halts else one.key): one for one in waits.defer("data")}
        self.served, self.pools = served_now(), routing.pools()
        self.held = Hold.objects.exists()
        again = Request.objects.filter(replaces__in=[one.id for one in requests], kind=Request.Kind.QUESTION)
        self.asked_again = dict(again.values_list("replaces", "requirements__0__why"))

    def outcome(self, request: Request) -> Outcome:
        call = (request.run_id, request.step_key)
        effect, step = self.effects.get(call), self.steps.get(call)
        if why := self.asked_again.get(request.id):
            return Outcome("warning", "The agent could not use this answer", why)
        if request.status in CLOSED:
            unheard = request.status == Request.Status.REJECTED and not (step and step.ended_at)
            if unheard and (trouble := self._no_worker(request)):
                return Outcome("warning", "Not carried out", f"The agent has not been told yet. {trouble}")
            return CLOSED[request.status]
        if effect and (sent := self._sent(request, effect)):
            return sent
        if step and step.ended_at:
            return _ended(request, step)
        return self._not_yet(request)

    def _sent(self, request: Request, effect: Effect) -> Outcome | None:
        wait = self.waits.get((request.run_id, request.step_key))
        detail = f"{wait.detail if wait else ''} {self._no_worker(request)}".strip()
        match effect.status:
            case Effect.Status.DONE if effect.duplicated:
                return Outcome("error", "Done more than once", "An operator must look at it.", effect.reference)
            case Effect.Status.DONE:
                return Outcome("success", "Done", wait.detail if wait else "", effect.reference)
            case Effect.Status.UNDONE:
                return Outcome("neutral", "Done, then undone", "", effect.reference)
            case Effect.Status.SENDING:
                return Outcome("warning" if detail else "info", "Being sent", detail)
            case Effect.Status.PENDING:
                return Outcome("info", "Sent, and its answer comes later", detail, effect.reference)
            case Effect.Status.UNKNOWN:
                return Outcome("warning", "Sent, with an unknown outcome", detail)
        return None

    def _not_yet(self, request: Request) -> Outcome:
        run, is_question = request.run, request.kind == Request.Kind.QUESTION
        if run.is_final or run.stop:
            return Outcome("neutral", "Never used" if is_question else "Never sent", "Its run was stopped first.")
        title = "Answered, not yet read" if is_question else "Approved, not yet sent"
        wait = self.waits.get((run.id, "!")) or self.waits.get((run.id, request.step_key))
        if trouble := self._no_worker(request):
            return Outcome("warning", "No worker can act on it", f"{trouble} {wait.detail if wait else ''}".strip())
        if wait:
            return Outcome("warning", title, wait.detail)
        if self.held and not is_question:
            return Outcome("warning", title, "All outside writes are on hold, until an admin lifts that.")
        return Outcome("info", title, "A worker takes it up as soon as one is free.")

    def _no_worker(self, request: Request) -> str:
        run = request.run
        if run.is_final or f"{run.agent}@{run.version}" in self.served:
            return ""
        lack = f"No live worker serves version {run.version} of {run.agent}" if self.served else "No worker is running"
        command = routing.worker_command(self.pools.get(run.agent))
        return f"{lack}. The decision is kept, and takes effect when an operator starts one with {command}."


def _ended(request: Request, step: Step) -> Outcome:
    """The call is over, and made no effect of its own."""
    if step.status != Step.Status.VERIFIED:
        return Outcome("error", "Not carried out", sentence(step.last_error or f"The call ended as {step.status}"))
    if request.kind == Request.Kind.QUESTION:
        return Outcome("success", "The agent has the answer")
    via = step.checkpoint.via if hasattr(step, "checkpoint") else ""
    if via == "fallback":
        return Outcome("warning", "Not carried out", "The call kept failing, and the agent used its fallback.")
    return Outcome("success", "Done", "Another run had already done it." if via == "reused" else "")
