"""One step with its checkpoint, and the download of an artifact."""

import json
from typing import Any
from uuid import UUID

from django.core.paginator import Paginator
from django.db.models import Count, Q, Sum
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_safe

from waypost import reports
from waypost.console import turns
from waypost.console.ops import approvers, conversation, crashes, step_log, stored
from waypost.console.rendering import render
from waypost.display import diffs
from waypost.display.downloads import download, download_artifact
from waypost.runs.errors import StorageError
from waypost.runs.models import BlobUse, Charge, Step
from waypost.runs.state import blobs, secrets
from waypost.runs.workspace import history
from waypost.tools.llm import transcripts

EVENTS_PER_PAGE, MESSAGES_SHOWN = 50, 200


@require_safe
def step_page(request: HttpRequest, run_id: UUID, id: int) -> HttpResponse:
    steps = Step.objects.select_related("run", "checkpoint").defer("run__input", "run__result")
    step = get_object_or_404(steps, run_id=run_id, id=id)
    if request.GET.get("download") == "log":
        return download(step_log.as_text(step).encode(), f"step-{step.id}.log")
    report = reports.checkpoint_report(step)
    if "download" in request.GET:
        return download(json.dumps(report, indent=2).encode(), f"checkpoint-{step.id}.json")
    its_crashes = [crash for crash in crashes.of(step.run) if step.key in crash.keys and not crash.is_counted]
    lost = [crash.event for crash in its_crashes if crash.is_certain]
    events = step.run.events.filter(Q(key=step.key) | Q(id__in=[crash.event.id for crash in its_crashes])).order_by(
        "id"
    )
    context = {
        "run": step.run,
        "step": step,
        "report": report | {name: stored.bounded(report[name]) for name in ("inputs", "output")} | {"transcript": None},
        "took": step.ended_at and step.ended_at - step.started_at,
        "failed": step.failures + len(lost),
        "lost": len(lost),
        "perhaps_lost": len(its_crashes) - len(lost),
        "crashed_at": lost[0].at if lost and lost[0].at < step.started_at else None,
        "spend": _spend(step),
        "log": step_log.of(step),
        "live": step.ended_at is None and not step.run.is_final and step.kind != "model",
        "approval": approvers.of_calls([call := (step.run_id, step.key)]).get(call),
        "page": Paginator(events, EVENTS_PER_PAGE).get_page(request.GET.get("page")),
    }
    if change := history.shown_for(step):
        context["is_given"] = is_given = history.given(step.marks) is not None
        context["diff"] = diffs.page_or_damage(run_id, change, request.GET, is_given=is_given)
    return render(request, "waypost/ops/step.html", context | _transcript(step, report["transcript"]), as_is=["diff"])


def _transcript(step: Step, transcript: dict[str, Any] | None) -> dict[str, Any]:
    if not transcript or not (row := transcripts.of(step.run_id).filter(step_key=step.key).first()):
        return {}
    messages = transcript["messages"]
    return {
        "transcript": transcript | {"messages": list(map(conversation.bounded, messages[-MESSAGES_SHOWN:]))},
        "not_shown": max(len(messages) - MESSAGES_SHOWN, 0),
        "in_conversation": turns.address(row),
    }


def _spend(step: Step) -> dict[str, Any]:
    """Of all its attempts."""
    return step.run.charges.filter(step_key=step.key).aggregate(
        calls=Count("id"),
        spent=Sum("cost"),
        estimated=Sum("cost", filter=Q(status=Charge.Status.ESTIMATED)),
        reserved=Sum("cost_reserved", filter=Q(status=Charge.Status.RESERVED)),
        tokens_in=Sum("input_tokens"),
        tokens_out=Sum("output_tokens"),
    )


@require_safe
def artifact(request: HttpRequest, run_id: UUID, id: int) -> HttpResponseBase:
    use = get_object_or_404(BlobUse.objects.exclude(name=""), run_id=run_id, id=id)
    try:
        return download_artifact(request, use.blob_id, secrets.mask(run_id).text(use.name))
    except blobs.BlobDamaged as error:
        return render(request, "waypost/ops/damaged.html", {"error": error}, status=410)
    except StorageError:
        return render(request, "waypost/ops/damaged.html", {"error": ""}, status=503)
