"""Effects whose outcome only a person can establish, one at a time or a page of them at once."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Window
from django.db.models.functions import RowNumber
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from waypost.approvals import roles
from waypost.console import tree
from waypost.console.access import demand_role, takes_a_form
from waypost.console.counting import count
from waypost.console.ops import approvers, stored, stuck
from waypost.console.ops.forms import DatedForm, ReasonForm, ids, posted
from waypost.console.rendering import render
from waypost.display.text import plural
from waypost.json_input import number_as_typed
from waypost.runs.database import clock
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.runs.models import Event, Wait
from waypost.runs.state import events
from waypost.tools.effects import late, resolving, resuming
from waypost.tools.models import Effect

PAGE, EVENTS_SHOWN = 25, 10
HAPPENED, DID_NOT_HAPPEN = "happened", "did_not_happen"


class Verdict(forms.Form):
    # The attempt that the person looked at, so that their word cannot be taken for a later one.
    attempt = forms.IntegerField(widget=forms.HiddenInput)
    verdict = forms.ChoiceField(required=False, choices=[(HAPPENED, ""), (DID_NOT_HAPPEN, "")])
    result = forms.CharField(
        label="If it happened, its result",
        required=False,
        help_text="What the tool would have returned: the receiver’s reference as text, or JSON.",
    )

    def clean(self) -> None:
        if self.cleaned_data.get("result") and self.cleaned_data.get("verdict") != HAPPENED:
            self.add_error("result", "You gave a result. Choose “It happened”, or clear the result.")


@dataclass
class Case:
    effect: Effect
    arguments: Any
    history: list[Event]
    form: Verdict
    approval: approvers.Approval | None

    @property
    def attempt_seen(self) -> Any:
        """A form that comes back for another fault keeps its attempt. Only a refusal tells of a later one."""
        return self.effect.attempt if self.form.errors else self.form["attempt"].value()

    @property
    def may_not_have_happened(self) -> bool:
        is_awaited = getattr(self.effect, "holds_up_run", False)
        return self.effect.status == "unknown" or (self.effect.status == "pending" and not is_awaited)

    @property
    def is_open(self) -> bool:
        needs_result = self.effect.result is None or getattr(self.effect, "holds_up_run", False)
        return self.effect.status in ("unknown", "pending") or (self.effect.status == "done" and needs_result)


def unknown(request: HttpRequest) -> HttpResponse:
    chosen = stuck.unknown_effects()
    if "run" in request.GET:
        chosen = chosen.filter(run__in=tree.of(*ids(request.GET.getlist("run"))))
    context = {"count": count(chosen)}
    if request.method == "POST":
        chosen = stuck.with_run(Effect.objects.filter(id__in=ids(request.POST.getlist("effect")))).order_by("sent_at")
    return _resolve(request, chosen, "waypost/ops/effects.html", context)


def one(request: HttpRequest, id: UUID) -> HttpResponse:
    get_object_or_404(Effect.objects.only("id"), id=id)
    context = {
        "unchecked": stuck.unchecked_duplicates().filter(id=id).exists(),
        "check_form": DatedForm(prefix="check"),
    }
    return _resolve(request, stuck.with_run(Effect.objects.filter(id=id)), "waypost/ops/effect.html", context)


@takes_a_form
def duplicate_checked(request: HttpRequest, id: UUID) -> HttpResponse:
    effect, form = get_object_or_404(Effect, id=id, duplicated=True), DatedForm(request.POST, prefix="check")
    reports = Event.objects.filter(run=effect.run_id, key=effect.step_key, kind="effect.duplicate")
    if not form.is_valid():
        messages.error(request, " ".join(str(error) for errors in form.errors.values() for error in errors))
    elif reports.filter(form.later("at")).exists():
        messages.error(request, "Another duplicate landed after you opened the page. Check the receiver again.")
    else:
        facts = {"tool": effect.tool, "note": form.cleaned_data["reason"]}
        events.log(effect.run_id, late.DUPLICATE_CHECKED, effect.step_key, actor=request.user.get_username(), **facts)
        messages.success(request, "The duplicate is marked as checked.")
    return redirect("waypost:effect", id)


def _resolve(request: HttpRequest, chosen: QuerySet[Effect], template: str, context: dict[str, Any]) -> HttpResponse:
    data = posted(request)
    if data is not None:
        demand_role(request, roles.OPERATOR)
    cases, form = _cases(chosen, data), ReasonForm(data)
    if form.is_valid():
        left = [case for case in cases if not _record(case, request.user.get_username(), form.cleaned_data["reason"])]
        if len(left) < len(cases):
            messages.success(request, f"Resolved {plural(len(cases) - len(left), 'effect')}.")
            if not any(case.form.errors for case in left):
                run_id = cases[0].effect.run_id
                return (
                    redirect("waypost:run", run_id) if len(cases) == 1 and run_id else redirect(request.get_full_path())
                )
        elif not any(case.form.errors for case in left):
            form.add_error(None, "Say for at least one effect whether it happened.")
        cases = left
    context |= {"cases": cases, "form": form, "now": clock.now(), "any_open": any(case.is_open for case in cases)}
    return render(request, template, context, status=200 if data is None else 400)


def _cases(chosen: QuerySet[Effect], data: Any) -> list[Case]:
    waiting = Wait.objects.filter(run=OuterRef("run"), key=OuterRef("step_key"), closed_at=None)
    effects = list(chosen.defer(None).defer("run__input", "run__result").annotate(holds_up_run=Exists(waiting))[:PAGE])
    calls = Q(pk__in=[])
    for effect in effects:
        calls |= Q(run=effect.run_id, key=effect.step_key)
    newest = Window(RowNumber(), partition_by=[F("run"), F("key")], order_by="-id")
    history: dict[tuple[UUID | None, str], list[Event]] = defaultdict(list)
    told = Event.objects.filter(calls, kind__startswith="effect.").annotate(place=newest)
    for event in told.filter(place__lte=EVENTS_SHOWN).order_by("id"):
        history[event.run_id, event.key].append(event)
    approvals = approvers.of_calls((effect.run_id, effect.step_key) for effect in effects)
    return [
        Case(
            effect,
            arguments,
            history[effect.run_id, effect.step_key],
            Verdict(data, prefix=effect.key, initial={"attempt": effect.attempt}),
            approvals.get((effect.run_id, effect.step_key)),
        )
        for effect, arguments in zip(effects, stored.arguments_of(effects), strict=True)
    ]


def _record(case: Case, actor: str, note: str) -> bool:
    if not case.form.is_valid() or not (said := case.form.cleaned_data)["verdict"]:
        return False
    try:
        if said["verdict"] == HAPPENED:
            resolving.happened(case.effect, _result(case.effect, said["result"]), actor=actor, note=note)
        else:
            resolving.did_not_happen(case.effect, said["attempt"], actor=actor, note=note)
    except Refused as refusal:
        case.form.add_error(None, str(refusal))
        return False
    return True


def _result(effect: Effect, text: str) -> Any:
    """A reference such as 10452 stays text for a tool that returns text."""
    registry.load_if_possible()
    tool = resuming.tool_of(effect)
    if text and tool and tool.returns in (str, str | None) and not text.startswith('"'):
        return text
    try:
        return json.loads(text, parse_float=number_as_typed) if text else None
    except (ValueError, ArithmeticError, RecursionError) as error:
        if text.startswith(("{", "[", '"')):
            raise Refused(f"The result starts like JSON, but is not: {error}.") from None
        return text
