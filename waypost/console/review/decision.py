"""The page of one request, and the decisions that are sent from it."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from waypost.approvals import decisions
from waypost.approvals.models import Decision, Request
from waypost.console import tree, turns
from waypost.console.access import takes_a_form
from waypost.console.rendering import render
from waypost.console.review.comparing import changes, comparison
from waypost.console.review.controls import NOTHING
from waypost.console.review.listing import Listing
from waypost.console.review.rows import Row, rows, with_details
from waypost.console.review.schema_form import SchemaForm
from waypost.display import diffs
from waypost.forks import family
from waypost.runs.control import artifacts
from waypost.runs.database import clock
from waypost.runs.errors import Refused
from waypost.runs.state import blobs
from waypost.tools.models import Effect
from waypost.tools.models.effect import WENT_OUT

LATEST_EFFECTS = 5


@takes_a_form
def approve(request: HttpRequest, request_id: UUID) -> HttpResponse:
    note = request.POST.get("note", "").strip()
    return _decide(request, request_id, lambda asked: decisions.approve(asked, request.user, note=note))


@takes_a_form
def reject(request: HttpRequest, request_id: UUID) -> HttpResponse:
    reason = request.POST.get("reason", "")
    return _decide(request, request_id, lambda asked: decisions.reject(asked, request.user, reason))


@takes_a_form
def answer(request: HttpRequest, request_id: UUID) -> HttpResponse:
    form = _answer_form(get_object_or_404(Request, id=request_id), request)
    if not form.is_valid():
        return show(request, request_id, problem="The answer needs a correction.", form=form, status=400)
    return _decide(request, request_id, lambda asked: decisions.answer(asked, request.user, form.result()), form)


def _answer_form(asked: Request, sent: HttpRequest | None = None) -> SchemaForm:
    """A question that is asked again starts from the answer that the agent could not use."""
    draft = blobs.readable(asked.replaces.answer) if asked.replaces else NOTHING
    data, files = (sent.POST, sent.FILES) if sent else (None, None)
    return SchemaForm(asked.schema, data, draft=draft, files=files, tenant=asked.tenant)


def _decide(
    request: HttpRequest, request_id: UUID, decide: Callable[[Request], Request], form: SchemaForm | None = None
) -> HttpResponse:
    try:
        decide(get_object_or_404(Request, id=request_id))
    except Refused as refusal:
        status = 409 if isinstance(refusal, decisions.AlreadyDecided) else 400
        return show(request, request_id, problem=str(refusal), form=form, status=status)
    return redirect(address(request, request_id))


def address(request: HttpRequest, request_id: UUID) -> str:
    """It carries the inbox's filters along, for "next" and for the way back."""
    return f"{reverse('waypost:approval', args=[request_id])}?{request.GET.urlencode()}".removesuffix("?")


def load(request: HttpRequest, request_id: UUID) -> Row:
    requests = with_details(Request.objects.select_related("run__submitted_by", "replaces", "replacement"))
    return rows([get_object_or_404(requests, id=request_id)], request.user, clock.now())[0]


def show(
    request: HttpRequest, request_id: UUID, *, problem: str = "", form: SchemaForm | None = None, status: int = 200
) -> HttpResponse:
    row = load(request, request_id)
    asked = row.request
    arguments = asked.shown_arguments
    context = {
        "row": row,
        "asked": asked,
        "run": asked.run,
        "problem": problem,
        "arguments": arguments,
        "files": artifacts.with_uses(list(artifacts.in_plain([arguments, asked.evidence]))),
        "comparison": comparison(asked.evidence),
        "answer": blobs.readable(asked.answer),
        "form": (form or _answer_form(asked)) if row.is_question and row.is_pending else None,
        "origin": turns.origin_of(asked),
        "deadline": asked.deadlines[0] if asked.deadlines else None,
        "next_id": Listing(request.GET, request.user, row.now).after(asked),
    }
    if asked.replaces and not row.is_question:
        context["changes"] = list(changes(asked.replaces.shown_arguments, arguments))
        context["edit"] = asked.replaces.decisions.select_related("user").filter(verdict=Decision.Verdict.EDIT).first()
    # A refresh replaces only the live parts, and the files never change.
    if "HX-Request" not in request.headers and (change := asked.change_of_files(whole="whole" in request.GET)):
        context["diff"] = diffs.page_or_damage(asked.run_id, change, request.GET, is_given=True)
        context["is_whole"] = not change.before
    # A reviewer must see all that they approve, but for the arguments that are themselves secret.
    approved = () if row.is_question else ("arguments", "changes", "diff")
    return render(request, "waypost/review/decision.html", context | _run_so_far(asked), status, as_is=approved)


def _run_so_far(asked: Request) -> dict[str, Any]:
    members = tree.of(asked.run_id)
    relatives = family.acting(family.root_of(asked.run)).values_list("id", flat=True) if asked.run.first_id else ()
    sent = Effect.objects.filter(Q(run__in=members) | Q(run__in=list(relatives)), status__in=WENT_OUT)
    others = Request.objects.filter(run__in=members).exclude(id=asked.id)
    return {
        "sent_count": sent.count(),
        "latest_effects": sent.defer("arguments", "result").order_by("-sent_at")[:LATEST_EFFECTS],
        "others_waiting": others.filter(status=Request.Status.PENDING).count(),
    }
