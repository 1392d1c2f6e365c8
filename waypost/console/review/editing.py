"""Editing a call's arguments: a form, then the difference, then a new request."""

from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_http_methods

from waypost.approvals import decisions, rules
from waypost.approvals.models import Request
from waypost.console.rendering import render
from waypost.console.review.comparing import changes
from waypost.console.review.decision import address, load, show
from waypost.console.review.schema_form import SchemaForm
from waypost.runs import codec
from waypost.runs.declarations import registry
from waypost.runs.declarations.parameters import masked
from waypost.runs.errors import Refused
from waypost.runs.state import blobs


@require_http_methods(["GET", "POST"])
def edit(request: HttpRequest, request_id: UUID) -> HttpResponse:
    row = load(request, request_id)
    asked = row.request
    if not row.is_pending:
        return show(request, request_id, problem=decisions.what_became_of(asked), status=409)
    if problem := row.cannot_edit or _not_editable(asked):
        return show(request, request_id, problem=problem, status=400)
    data = request.POST if request.method == "POST" else None
    form = SchemaForm(asked.schema, data, asked.shown_arguments, asked.secret)
    context: dict[str, Any] = {"row": row, "asked": asked, "form": form, "note": request.POST.get("note", "").strip()}
    step = request.POST.get("step")
    if step != "back" and form.is_valid():
        try:
            context |= _preview(asked, form.result())
            if step != "confirm":
                return render(request, "waypost/review/confirm_edit.html", context, as_is=["changes"])
            new = decisions.approve(asked, request.user, note=context["note"], edit=form.result())
            return redirect(address(request, new.id))
        except decisions.AlreadyDecided as refusal:
            return show(request, request_id, problem=str(refusal), status=409)
        except Refused as refusal:
            form.add_error(None, str(refusal))
    return render(request, "waypost/review/edit.html", context, status=400 if form.errors else 200)


def _not_editable(asked: Request) -> str:
    if asked.kind == Request.Kind.QUESTION:
        return "A question has no arguments to edit."
    return "" if isinstance(blobs.readable(asked.arguments), dict) else "Its stored arguments cannot be read."


def _preview(asked: Request, edit: dict[str, Any]) -> dict[str, Any]:
    # With the tool's code an edit is checked more closely, and described anew. Without it, the stored schema serves.
    registry.load_if_possible()
    arguments = codec.readable(decisions.edited_arguments(asked, edit))
    if not (found := list(changes(asked.shown_arguments, masked(arguments, asked.secret)))):
        raise Refused("Nothing is changed. To approve the call as it is, go back to the request.")
    return {"changes": found, "needs": rules.needs_after_edit(asked.requirements, asked.tool, arguments, asked.tenant)}
