"""Resume, accept, pause, cancel and undo, for one run or many: first a page that lists them and asks why."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.contrib import messages
from django.db import transaction
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect

from waypost.console import tree
from waypost.console.ops import ending, listing
from waypost.console.ops.forms import DatedForm, ids, posted
from waypost.console.ops.words import for_a_page
from waypost.console.rendering import render
from waypost.display.text import plural
from waypost.runs.control import operating
from waypost.runs.control.explain import explanations
from waypost.runs.errors import Refused
from waypost.runs.models import BLOCKED_REASONS, Run, Status, Wait
from waypost.runs.state import chains, lifecycle, waits
from waypost.tools.effects import reliance

MOST_RUNS = 200
REFUSALS_SHOWN = 5
ACCEPTABLE = ("effect_conflict", "verification", "source_changed", "code_changed", "version_missing")


@dataclass(frozen=True)
class Action:
    name: str
    title: str
    done: str
    consequence: str
    perform: Callable[..., object]
    final: bool = False


ACTIONS = {
    action.name: action
    for action in (
        Action(
            "resume",
            "Resume",
            "Resumed",
            "Each block is tried again, and what is still wrong blocks again. No finished step runs twice. "
            "A pause is lifted, also from the children that it reached.",
            operating.resume,
        ),
        Action(
            "accept",
            "Accept and resume",
            "Accepted the changes of",
            "The run goes on past the change with the values that it recorded. "
            "One whose version is not served moves to the newest that is. An undo that is out of attempts is left out, "
            "and one that other runs rely on goes ahead.",
            partial(operating.resume, accept=True),
        ),
        Action(
            "pause",
            "Pause",
            "Paused",
            "The steps under way finish, and nothing new starts in the run or its attached children "
            "until an operator resumes it.",
            operating.pause,
        ),
        Action(
            "cancel",
            "Cancel",
            "Cancelled",
            "The run and its attached children end for good, their steps under way are interrupted, and their "
            "requests are withdrawn. "
            "What already went out stays as it is.",
            operating.cancel,
            final=True,
        ),
        Action(
            "undo",
            "Cancel and undo",
            "Asked to cancel and undo",
            "The run and its attached children end for good. What went out is undone, newest first, "
            "where its tool knows how. The rest stays as it is.",
            partial(operating.cancel, undo=True),
            final=True,
        ),
    )
}


def remedies(reason: str, *, has_changes: bool = False) -> list[Action]:
    """The actions that can clear a block. An unknown effect and a budget have pages of their own."""
    if reason in ("effect_unknown", "budget_exceeded"):
        return []
    return [ACTIONS["resume"], *([ACTIONS["accept"]] if reason in ACCEPTABLE or has_changes else [])]


def act(request: HttpRequest, name: str) -> HttpResponse:
    if (action := ACTIONS.get(name)) is None:
        raise Http404
    runs = selection(request)
    if not runs:
        return nothing_selected(request)
    form = DatedForm(posted(request))
    # The focus would scroll past the pauses that end, and what an undo reverses.
    form.fields["reason"].widget.attrs["autofocus"] = not action.final
    if form.is_valid():
        options: dict[str, Any] = {"actor": request.user.get_username(), "note": form.cleaned_data["reason"]}
        if name != "pause":
            options["seen"] = {int(one) for one in request.POST.getlist("pause") if one.isdecimal() and len(one) < 20}
        return apply(request, runs, action.done, partial(_perform, action, form, options))
    # Before the explanations, so that no pause counts as seen which they do not tell of.
    context = _pauses(request, runs) if name in ("resume", "accept") else {}
    context |= {"action": action, "form": form} | selection_context(runs)
    if action.final:
        context |= ending.preview(runs, undo=name == "undo")
    if name == "undo":
        context["reuses"] = [reuse for run in runs for reuse in reliance.at_stake(run)]
    return render(request, "waypost/ops/act.html", context, status=400 if form.errors else 200)


def _pauses(request: HttpRequest, runs: list[Run]) -> dict[str, Any]:
    """A run that is listed for another block must be ticked by hand if it is paused too, or was paused meanwhile."""
    blocks = list(Wait.objects.filter(run__in=runs, closed_at=None, reason__in=BLOCKED_REASONS).defer("data"))
    pauses = [wait for wait in blocks if wait.is_pause]
    paused_too = {wait.run_id for wait in pauses} & {wait.run_id for wait in blocks if not wait.is_pause}
    if request.method == "POST":
        seen = request.POST.getlist("pause")
        return {"pauses": pauses, "unticked": {wait.run_id for wait in pauses if str(wait.id) not in seen}}
    return {"pauses": pauses, "unticked": paused_too if "blocked_by" in request.GET else set()}


def selection(request: HttpRequest) -> list[Run]:
    """The runs that the request names. A page may be asked for by cause, but what is done names every run."""
    if request.method != "POST" and (reason := request.GET.get("blocked_by")) in BLOCKED_REASONS:
        return list(listing.newest(MOST_RUNS, status=Status.BLOCKED, reason=reason))
    named = ids((request.POST if request.method == "POST" else request.GET).getlist("run"))
    found = Run.objects.filter(id__in=named).defer("input", "result").order_by("-created_at")
    return list(dict.fromkeys(map(chains.current, found)))


def nothing_selected(request: HttpRequest) -> HttpResponse:
    messages.error(request, "No run was selected, so nothing was done.")
    return redirect("waypost:runs")


def selection_context(runs: list[Run]) -> dict[str, Any]:
    explained = explanations(runs)
    went_out = tree.sent(runs)
    return {
        "runs": [(run, explained[run.id], went_out.get(run.id, 0)) for run in runs],
        "only": runs[0] if len(runs) == 1 else None,
        "maybe_more": len(runs) == MOST_RUNS,
    }


def apply(request: HttpRequest, runs: list[Run], done: str, perform: Callable[[Run], object]) -> HttpResponse:
    """Each run has its own transaction, so one refusal holds up no other."""
    refusals = []
    # Children first: cancelling a parent takes them along, and they would then refuse.
    for run in sorted(runs, key=lambda run: -run.depth):
        try:
            perform(run)
        except Refused as refusal:
            refusals.append(for_a_page(str(refusal)))
    if count := len(runs) - len(refusals):
        messages.success(request, f"{done} {plural(count, 'run')}.")
    for refusal_text in refusals[:REFUSALS_SHOWN]:
        messages.error(request, refusal_text)
    if len(refusals) > REFUSALS_SHOWN:
        messages.error(request, f"In all, {plural(len(refusals), 'run')} stayed as they were.")
    return redirect("waypost:run", runs[0].id) if len(runs) == 1 else redirect("waypost:runs")


@transaction.atomic
def _perform(action: Action, form: DatedForm, options: dict[str, Any], run: Run) -> None:
    if action.name == "accept":
        lifecycle.lock_below_parent(run)
        acceptable = Q(reason__in=ACCEPTABLE) | Q(data__has_key="changes")
        if waits.open_for(run.id).filter(form.later("opened_at"), acceptable).exists():
            raise Refused(f"Run {run.id} met another change after you opened the page. Read that one first.")
    action.perform(run, **options)
