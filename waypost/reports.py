"""Runs, steps, effects and requests as plain JSON. These fields are public: add to them, never take away."""

import inspect
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet

from approvals.models import Request
from runs import blobs, codec, registry, waits
from runs.budgets import spend
from runs.definitions import AgentDefinition
from runs.explain import explanation
from runs.models import Checkpoint, Run, Step, Wait
from tools.models import Effect

Report = dict[str, Any]


def moment(time: datetime | None) -> str | None:
    return time.isoformat() if time else None


def offered_agents() -> list[AgentDefinition]:
    return [agent for agent in registry.agents() if not agent.name.startswith("waypost.")]


def agent_report(agent: AgentDefinition) -> Report:
    summary = " ".join((inspect.getdoc(agent.function) or "").partition("\n\n")[0].split())
    return {"name": agent.name, "version": agent.version, "description": summary, "input": agent.parameters.schema}


def run_summary(run: Run, explained: str | None = None) -> Report:
    has_progress = run.progress_done is not None
    return {
        "id": str(run.id),
        "agent": run.agent,
        "version": run.version,
        "key": run.key or None,
        "status": str(run.status),
        "reason": str(run.reason) or None,
        "explanation": explained or explanation(run),
        "observe": run.observe,
        "parent": str(run.parent_id) if run.parent_id else None,
        "submitted_by": run.submitted_by.get_username() if run.submitted_by else None,
        "progress": {"done": run.progress_done, "total": run.progress_total} if has_progress else None,
        "created_at": moment(run.created_at),
        "ended_at": moment(run.ended_at),
    }


def run_details(run: Run, open_waits: Sequence[Wait] | None = None) -> Report:
    """All but the lists, which can be long."""
    return run_summary(run, explanation(run, open_waits)) | {
        "input": blobs.readable(run.input),
        "result": blobs.readable(run.result),
        "deadline": moment(run.deadline),
        "spend": spend.spend_report(run),
        "overhead": {"journal_seconds": round(run.journal_seconds, 4), "resume_seconds": round(run.resume_seconds, 4)},
    }


def run_report(run: Run) -> Report:
    open_waits = list(waits.open_for(run.id).order_by("id"))
    requests = run.requests.prefetch_related("decisions__user").order_by("created_at")
    return run_details(run, open_waits) | {
        "waits": [wait_report(wait) for wait in open_waits],
        "steps": [step_report(step) for step in steps_of(run)],
        "effects": [effect_report(effect) for effect in effects_of(run)],
        "approvals": [request_report(request) for request in requests],
        "charges": [spend.charge_report(charge) for charge in run.charges.order_by("id")],
        "children": [str(child) for child in run.children.order_by("created_at").values_list("id", flat=True)],
    }


def steps_of(run: Run) -> QuerySet[Step]:
    return run.steps.select_related("checkpoint").defer("inputs", "checkpoint__output").order_by("id")


def effects_of(run: Run) -> QuerySet[Effect]:
    """Those that were attempted. An observed run lists what its whole tree would have done."""
    runs = Q(run=run) | Q(run__root=run) if run.observe else Q(run=run)
    return Effect.objects.filter(runs, Q(attempt__gt=0) | Q(status=Effect.Status.SIMULATED)).order_by("created_at")


def wait_report(wait: Wait) -> Report:
    return {
        "step": None if wait.halts else wait.key,
        "reason": wait.reason,
        "detail": wait.detail,
        "since": moment(wait.opened_at),
        "due": moment(wait.due_at),
    }


def step_report(step: Step) -> Report:
    checkpoint = getattr(step, "checkpoint", None)
    return {
        "key": step.key,
        "name": step.name,
        "kind": step.kind,
        "status": step.status,
        "failures": step.failures,
        "error": step.last_error or None,
        "via": (checkpoint.via or None) if checkpoint else None,
        "started_at": moment(step.started_at),
        "ended_at": moment(step.ended_at),
    }


def checkpoint_report(step: Step) -> Report:
    """Everything that is recorded about one step."""
    checkpoint: Checkpoint | None = getattr(step, "checkpoint", None)
    effect = step.run.effects.filter(step_key=step.key).first()
    context = checkpoint.context if checkpoint else {}
    versions = {"agent": checkpoint.agent_version if checkpoint else step.run.version, "version": 1} | step.versions
    return step_report(step) | {
        "run": str(step.run_id),
        "inputs": blobs.readable(step.inputs),
        "fingerprint": step.fingerprint or None,
        "output": blobs.readable(checkpoint.output) if checkpoint else None,
        "digest": bytes(checkpoint.digest).hex() if checkpoint else None,
        "versions": versions,
        # A model call records the hash of what it was shown. Any other call sees only its code and its arguments.
        "context_hash": context.get("context_hash") or codec.fingerprint([step.name, step.fingerprint, versions]),
        "budget_left": context.get("budget_left") or spend.left_at(step),
        "effect": effect_report(effect) if effect else None,
        "next_action": _next_action(step),
    }


def _next_action(step: Step) -> str:
    if step.status == Step.Status.IN_PROGRESS:
        wait = waits.open_for(step.run_id).filter(key=step.key).first()
        return wait.detail if wait else f"Finish {step.name}."
    if step.status == Step.Status.VERIFIED:
        return f"Give the result of {step.name} to {step.run.agent}, and go on from there."
    return f"Raise the recorded error of {step.name} in {step.run.agent}."


def effect_report(effect: Effect) -> Report:
    return {
        "id": effect.handle,
        "tool": effect.tool,
        "key": effect.key,
        "status": effect.status,
        "run": str(effect.run_id) if effect.run_id else None,
        "step": effect.step_key,
        "arguments": effect.shown_arguments,
        "attempts": effect.attempt,
        "sent_at": moment(effect.sent_at),
        "reference": effect.reference or None,
        "via": effect.via or None,
        "note": effect.note or None,
        "duplicated": effect.duplicated,
        "needs_approval": effect.needed_approval if effect.status == Effect.Status.SIMULATED else None,
    }


def request_report(request: Request) -> Report:
    return {
        "id": str(request.id),
        "run": str(request.run_id),
        "tool": request.tool,
        "arguments": request.shown_arguments,
        "due": moment(request.due_at),
        "kind": str(request.kind),
        "status": str(request.status),
        "step": request.step_key,
        "summary": request.summary or None,
        "decisions": [
            {
                "by": vote.user.get_username(),
                "verdict": vote.verdict,
                "reason": vote.reason or None,
                "at": moment(vote.at),
            }
            for vote in request.decisions.all()
        ],
    }
