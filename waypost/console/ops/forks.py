"""Re-running from a step, a fork beside its original, and the undo of a run that has ended."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from waypost import fork_reports
from waypost.console.ops import ending, stored
from waypost.console.ops.forms import ReasonForm, posted
from waypost.console.ops.words import for_a_page
from waypost.console.rendering import render
from waypost.display.forks import what_becomes_of
from waypost.forks import comparing, family, starting, undoing
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.runs.models import Run
from waypost.runs.state import secrets

WRITES_SHOWN = 50
CALLS_PER_PAGE = 25


def _run(id: UUID) -> Run:
    return get_object_or_404(Run.objects.defer("input", "result"), id=id)


def _credit(request: HttpRequest, form: ReasonForm) -> dict[str, Any]:
    return {"actor": request.user.get_username(), "note": form.cleaned_data["reason"]}


def _refused(request: HttpRequest, run: Run, refusal: Refused) -> HttpResponse:
    messages.error(request, for_a_page(secrets.mask(run.id).text(str(refusal))))
    return redirect("waypost:run", run.id)


def fork(request: HttpRequest, id: UUID) -> HttpResponse:
    """A step is named by its id, since its key may hold a secret."""
    run, form, key = _run(id), ReasonForm(posted(request)), None
    if (step := request.GET.get("step")) is not None:
        if not (step.isascii() and step.isdecimal() and len(step) < 19):
            raise Http404
        key = get_object_or_404(run.steps.only("key"), id=step).key
    registry.load_if_possible()
    try:
        if form.is_valid():
            new = starting.fork(run, key, observe="observe" in request.POST, **_credit(request, form))
            messages.success(request, f"This is the fork of {family.root_of(run)}.")
            return redirect("waypost:run", new.id)
        plan = fork_reports.plan_report(run, key)
    except Refused as refusal:
        return _refused(request, run, refusal)
    form.fields["reason"].widget.attrs["autofocus"] = False
    writes = sorted(plan["writes"], key=lambda write: write["copied"])
    context = {
        "run": family.root_of(run),
        "form": form,
        "plan": plan | {"writes": None},
        "again": [one | {"fate": what_becomes_of(one)} for one in plan["again"]],
        "writes": writes[:WRITES_SHOWN],
        "write_count": len(writes),
        "more_writes": len(writes[WRITES_SHOWN:]),
    }
    return render(request, "waypost/ops/fork.html", context, status=400 if form.errors else 200)


def compare(request: HttpRequest, id: UUID) -> HttpResponse:
    run = _run(id)
    try:
        every = comparing.pairs(fork_reports.require_comparable(run))
    except Refused as refusal:
        return _refused(request, run, refusal)
    differing = comparing.from_first_difference(every)
    page = Paginator(differing, CALLS_PER_PAGE).get_page(request.GET.get("page"))
    rows = []
    for pair, report in zip(page, fork_reports.pair_reports(run, list(page)), strict=True):
        sides = [
            call and shown | {"id": call.id} | {name: stored.bounded(shown[name]) for name in ("arguments", "output")}
            for call, shown in ((pair.old, report["old"]), (pair.new, report["new"]))
        ]
        rows.append(report | {"sides": sides, "old": None, "new": None})
    context = {
        "run": run,
        "original": run.forked_from and _run(run.forked_from),
        "same": len(every) - len(differing),
        "rows": rows,
        "page": page,
        "endings": [
            one | {"result": stored.bounded(one["result"])} for one in fork_reports.ending_report(run).values()
        ],
    }
    return render(request, "waypost/ops/compare.html", context, as_is=["page"])


def undo(request: HttpRequest, id: UUID) -> HttpResponse:
    run, form, unreached = _run(id), ReasonForm(posted(request)), "unreached" in request.GET
    registry.load_if_possible()
    try:
        if form.is_valid():
            new = undoing.undo(run, unreached=unreached, **_credit(request, form))
            messages.success(request, f"This run undoes {'what was left behind by ' * unreached}{run}.")
            return redirect("waypost:run", new.id)
        undoing.require_possible(run, unreached=unreached)
    except Refused as refusal:
        return _refused(request, run, refusal)
    context = {"run": run, "form": form, "unreached": unreached}
    context |= ending.fates(undoing.candidates(run, unreached=unreached), retrying=True)
    return render(request, "waypost/ops/undo.html", context, status=400 if form.errors else 200)


def relatives(run: Run) -> dict[str, Any]:
    """For a run's page."""
    linked = Run.objects.defer("input", "result")
    stands = (
        run.is_final and not run.observe and not run.undoes and (bool(run.link) or undoing.candidates(run).exists())
    )
    return {
        "original": run.forked_from and linked.filter(id=run.forked_from).first(),
        "undone": run.undoes and linked.filter(id=run.undoes).first(),
        "forks": list(family.forks_of(run).reverse()[:5]),
        "unreached": family.unreached(run).count() if run.is_final and not run.observe else 0,
        "may_undo": stands,
    }
