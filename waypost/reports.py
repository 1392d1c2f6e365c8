"""Runs, steps, effects and requests as plain JSON. These fields are public: add to them, never take away."""

import inspect
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from waypost.approvals.models import Decision, Request
from waypost.display import diffs
from waypost.forks import family
from waypost.runs import codec
from waypost.runs.budgets import spend
from waypost.runs.control.explain import explanation, explanations
from waypost.runs.control.next_action import next_action
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.declarations.parameters import masked
from waypost.runs.masking import MASK, Mask
from waypost.runs.models import Checkpoint, Run, Status, Step, Wait
from waypost.runs.state import blobs, chains, failures, secrets, under_way, waits
from waypost.runs.text import without_credentials
from waypost.tools.effects import ledger
from waypost.tools.llm import transcripts
from waypost.tools.models import Effect

Report = dict[str, Any]

# The fields that hold what a run's code, a model or a person gave, and so may quote a secret.
FREE = {"key", "name", "step", "input", "inputs", "output", "result", "arguments", "error", "detail", "reference"}
FREE |= {"note", "summary", "evidence", "answer", "decisions", "next_action", "transcript", "under_way", "labels"}
# In a model's response, or in the copy of it that a message holds as text.
PROVIDER_URL = re.compile(r'("provider_url\\?": \\?")([^"\\]+)')


def _shown(report: Report, mask: Mask) -> Report:
    return {name: mask.data(value) if name in FREE else value for name, value in report.items()}


def _masking(build: Callable[[Any], Report]) -> Callable[..., Report]:
    """Without its run's mask, the report of a row costs a query. `each` needs one for all."""

    def report(row: Any, mask: Mask | None = None) -> Report:
        return _shown(build(row), secrets.mask(secrets.run_of(row)) if mask is None else mask)

    return report


def each(report: Callable[..., Report], rows: Iterable[Any]) -> list[Report]:
    listed = list(rows)
    masks = secrets.masks(map(secrets.run_of, listed))
    return [report(row, masks[secrets.run_of(row)]) for row in listed]


charge_report = _masking(spend.charge_report)


def moment(time: datetime | None) -> str | None:
    return time.isoformat() if time else None


def offered_agents() -> list[AgentDefinition]:
    return [agent for agent in registry.agents() if not agent.name.startswith(registry.OWN_PREFIX)]


def agent_report(agent: AgentDefinition) -> Report:
    summary = " ".join((inspect.getdoc(agent.function) or "").partition("\n\n")[0].split())
    return {"name": agent.name, "version": agent.version, "description": summary, "input": agent.parameters.schema}


def run_summaries(runs: Sequence[Run]) -> list[Report]:
    """In a fixed number of queries."""
    explained = explanations(runs)
    return each(_masking(lambda run: _summary(run, explained[run.id])), runs)


@_masking
def run_summary(run: Run) -> Report:
    return _summary(run, explanation(run))


def _summary(run: Run, explained: str) -> Report:
    has_progress = run.progress_done is not None
    return {
        "id": str(run.id),
        "agent": run.agent,
        "version": run.version,
        "key": run.key or None,
        "tenant": run.tenant or None,
        "labels": run.labels,
        "status": str(run.status),
        "reason": str(run.reason) or None,
        "explanation": explained,
        "observe": run.observe,
        "parent": str(run.parent_id) if run.parent_id else None,
        "forked_from": run.forked_from and str(run.forked_from),
        "undoes": run.undoes and str(run.undoes),
        "chain": _chain(run) if run.chain_id else None,
        "submitted_by": run.submitted_by.get_username() if run.submitted_by else None,
        "progress": {"done": run.progress_done, "total": run.progress_total} if has_progress else None,
        "created_at": moment(run.created_at),
        "ended_at": moment(run.ended_at),
    }


def _chain(run: Run) -> Report:
    successor = str(run.successor_id) if run.status == Status.HANDED_OVER else None
    return {"first": str(run.chain_id), "number": run.link + 1, "successor": successor}


def run_details(run: Run) -> Report:
    """All but the lists, which can be long."""
    report = _summary(run, explanation(run)) | {
        "input": masked(blobs.readable(run.input), run.secret),
        "result": blobs.readable(run.result),
        "under_way": [_call_report(call) for call in under_way.of(run)],
        "deadline": moment(run.deadline),
        "spend": spend.spend_report(run),
        "overhead": {"journal_seconds": round(run.journal_seconds, 4), "resume_seconds": round(run.resume_seconds, 4)},
    }
    return _shown(report, secrets.mask(run.id))


def _call_report(call: under_way.Call) -> Report:
    seconds = max(call.age.total_seconds(), 0)
    return {"step": call.key, "name": call.name, "since": moment(call.since), "seconds": round(seconds, 1)}


def _with_unrecorded(steps: list[Report], calls: list[Report]) -> list[Report]:
    """A step has no row until it ends, and so no kind yet."""
    recorded = {step["key"] for step in steps}
    blank = step_report(Step(status=Step.Status.IN_PROGRESS, failures=0, last_error=""), Mask()) | {"kind": None}
    new = (call for call in calls if call["step"] not in recorded)
    return steps + [blank | {"key": call["step"], "name": call["name"], "started_at": call["since"]} for call in new]


def run_report(run: Run) -> Report:
    details = run_details(run)
    return details | {
        "waits": each(wait_report, waits.open_for(run.id).order_by("id")),
        "steps": _with_unrecorded(each(step_report, steps_of(run)), details["under_way"]),
        "effects": each(effect_report, effects_of(run)),
        "approvals": request_reports(list(run.requests.order_by("created_at"))),
        "charges": each(charge_report, run.charges.order_by("id")),
        "forks": [str(fork) for fork in family.forks_of(run).values_list("id", flat=True)],
        "unreached": each(effect_report, unreached_by(run)),
        "children": [
            str(child) for child in run.children.filter(link=0).order_by("created_at").values_list("id", flat=True)
        ],
    }


def unreached_by(run: Run) -> QuerySet[Effect]:
    return family.unreached(run) if run.is_final else Effect.objects.none()


def steps_of(run: Run) -> QuerySet[Step]:
    return failures.listed(run.steps.order_by("id"))


def effects_of(run: Run, *, with_chain: bool = False) -> QuerySet[Effect]:
    """Those that were attempted. An observed run lists what its whole tree and chain would have done."""
    runs = Q(run=run) | Q(run__root=run) if run.observe else Q(run=run)
    if run.link and (run.observe or with_chain):
        runs |= Q(run__in=ledger.predecessors(run) if run.observe else chains.before(run))
    return Effect.objects.filter(runs, Q(attempt__gt=0) | Q(status=Effect.Status.SIMULATED)).order_by("created_at")


@_masking
def wait_report(wait: Wait) -> Report:
    return {
        "step": None if wait.halts else wait.key,
        "reason": wait.reason,
        "detail": wait.detail,
        "since": moment(wait.opened_at),
        "due": moment(wait.due_at),
    }


@_masking
def step_report(step: Step) -> Report:
    checkpoint = getattr(step, "checkpoint", None)
    return {
        "key": step.key,
        "name": step.name,
        "kind": step.kind,
        "status": step.status,
        "failures": step.failures,
        "error": failures.last_error_of(step) or None,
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
    mask = secrets.mask(step.run_id)
    report = step_report(step, mask) | {
        "run": str(step.run_id),
        "inputs": blobs.readable(step.inputs),
        "fingerprint": step.fingerprint or None,
        "output": shown_output(step, checkpoint) if checkpoint else None,
        "digest": bytes(checkpoint.digest).hex() if checkpoint else None,
        "versions": versions,
        # A model call records the hash of what it was shown. Any other call sees only its code and its arguments.
        "context_hash": context.get("context_hash") or codec.fingerprint([step.name, step.fingerprint, versions]),
        "budget_left": context.get("budget_left") or spend.left_at(step),
        "effect": effect_report(effect, mask) if effect else None,
        "next_action": next_action(step),
        "transcript": transcripts.report(step.run_id, step.key) if step.kind == "model" else None,
    }
    shown = _shown(report, mask)
    if MASK in repr((shown["key"], shown["inputs"], shown["output"], shown["transcript"])):
        # With a hash of it, a secret could be guessed at leisure.
        shown |= {name: MASK for name in ("fingerprint", "digest", "context_hash") if shown[name]}
        if step.kind == "model":
            shown["inputs"] = transcripts.masked_answer(shown["inputs"], ("hash", "messages"))
    return shown


def shown_output(step: Step, checkpoint: Checkpoint) -> Any:
    """A response that 0.1.0 stored names the model's address, which may hold a key."""
    output = blobs.readable(checkpoint.output)
    if step.kind != "model":
        return output
    output = transcripts.masked_answer(output, checkpoint.context.get(transcripts.SECRET, ()))
    return json.loads(PROVIDER_URL.sub(lambda found: found[1] + without_credentials(found[2]), json.dumps(output)))


@_masking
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
    return request_reports([request])[0]


def request_reports(requests: Sequence[Request]) -> list[Report]:
    """In a fixed number of queries."""
    votes = defaultdict(list)
    for vote in Decision.objects.filter(request__in=requests).select_related("user"):
        votes[vote.request_id].append(_decision_report(vote))
    edited = [one for one in requests if one.status == Request.Status.EDITED]
    replacements = dict(Request.objects.filter(replaces__in=edited).values_list("replaces", "id"))
    values = blobs.readable_all([stored for one in requests for stored in (one.arguments, one.answer or b"null")])
    masks = secrets.masks(one.run_id for one in requests)
    return [
        _request_report(one, arguments, answer, replacements.get(one.id), votes[one.id], masks[one.run_id])
        for one, arguments, answer in zip(requests, values[::2], values[1::2], strict=True)
    ]


def _request_report(
    request: Request, arguments: Any, answer: Any, replacement: UUID | None, votes: list[Report], mask: Mask
) -> Report:
    report = {
        "id": str(request.id),
        "run": str(request.run_id),
        "tenant": request.tenant or None,
        "tool": request.tool,
        "arguments": arguments,
        "due": moment(request.due_at),
        "kind": str(request.kind),
        "status": str(request.status),
        "step": request.step_key,
        "summary": request.summary or None,
        "amount": None if request.amount is None else _without_padding(request.amount),
        "currency": request.currency or None,
        "evidence": [
            {"title": str(title), "facts": [{"label": str(label), "value": value} for label, value in facts]}
            for title, facts in request.evidence
        ],
        "has_files": request.workspace is not None,
        # A tool's schema may hold the default of a secret.
        "answer_schema": request.schema if request.kind == Request.Kind.QUESTION else None,
        "answer": answer,
        "replaces": str(request.replaces_id) if request.replaces_id else None,
        "replaced_by": str(replacement) if replacement else None,
        "decisions": votes,
    }
    # A reviewer must see all else that they approve. Otherwise a secret equal to the payee would hide the payee.
    approved = {"arguments": masked(arguments, request.secret)} if request.kind == Request.Kind.APPROVAL else {}
    return _shown(report, mask) | approved


def file_report(file: diffs.File) -> Report:
    return {"path": file.path, "change": file.change, "notes": file.notes, "patch": file.patch}


def _decision_report(vote: Decision) -> Report:
    return {
        "by": vote.user.get_username(),
        "verdict": vote.verdict,
        "reason": vote.reason or None,
        "at": moment(vote.at),
    }


def _without_padding(amount: Decimal) -> str:
    return f"{amount:.10f}".rstrip("0").rstrip(".")
