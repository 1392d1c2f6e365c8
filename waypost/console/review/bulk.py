"""One decision for several requests, each of which was picked by its id. Nothing is ever chosen by a filter."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.urls import reverse

from waypost.approvals import decisions
from waypost.approvals.models import Request
from waypost.console.access import takes_a_form
from waypost.console.rendering import render
from waypost.console.review.inbox import PAGE_SIZE
from waypost.console.review.rows import Row, rows, totals, with_details
from waypost.runs.database import clock
from waypost.runs.errors import Refused

DONE = {"approve": "Approved", "reject": "Rejected"}
# Messages travel in a cookie.
MOST_REFUSALS_SHOWN = 5
LONGEST_VIEW = 1000
HAS_DIFF = "It has a diff, which only its own page shows."


def selection(request: HttpRequest) -> HttpResponse:
    """With a verdict, what is about to be decided. Without one, what came of it."""
    if not request.GET:
        return redirect("waypost:inbox")
    try:
        chosen = _chosen(request, request.GET)
    except Refused as refusal:
        return _back_to_inbox(request, refusal)
    if (verdict := request.GET.get("verdict")) in DONE:
        return _confirmation(request, chosen, str(verdict))
    return render(request, "waypost/review/selection.html", {"rows": chosen, "inbox": _inbox(request.GET)})


@takes_a_form
def decide(request: HttpRequest) -> HttpResponse:
    verdict, reason = request.POST.get("verdict", ""), request.POST.get("reason", "").strip()
    try:
        chosen = _chosen(request, request.POST)
        if verdict not in DONE:
            raise Refused("Choose whether to approve or reject.")
    except Refused as refusal:
        return _back_to_inbox(request, refusal)
    if verdict == "reject" and not reason:
        return _confirmation(request, chosen, verdict, "A rejection needs a reason. The agent is told it.")
    refusals, still_pending = [], 0
    for row in chosen:
        try:
            if verdict == "approve" and row.request.workspace:
                refusals.append(f"{row.request}: {HAS_DIFF}")
            elif verdict == "approve":
                approved = decisions.approve(row.request, request.user, note=reason)
                still_pending += approved.status == Request.Status.PENDING
            else:
                decisions.reject(row.request, request.user, reason)
        except Refused as refusal:
            refusals.append(str(refusal))
    _report(request, verdict, len(chosen), refusals, still_pending)
    query = {"id": [str(row.request.id) for row in chosen], "view": request.POST.get("view", "")}
    return redirect(reverse("waypost:selection", query=query))


def _chosen(request: HttpRequest, data: QueryDict) -> list[Row]:
    try:
        ids = list(dict.fromkeys(UUID(one) for one in data.getlist("id")))
    except ValueError:
        raise Refused("The selection holds something that is not the id of a request.") from None
    if not 0 < len(ids) <= PAGE_SIZE:
        raise Refused(f"Tick between 1 and {PAGE_SIZE} requests first.")
    found = with_details(Request.objects.defer("schema", "evidence", "answer")).in_bulk(ids)
    if len(found) < len(ids):
        raise Refused("A request in the selection no longer exists. Nothing was decided.")
    return rows([found[one] for one in ids], request.user, clock.now())


def _obstacle(row: Row, verdict: str) -> str:
    if verdict == "reject":
        return row.cannot_reject
    if row.is_question:
        return row.cannot_approve or "It is a question, and needs its own answer."
    return row.cannot_approve or (HAS_DIFF if row.request.workspace else "")


def _confirmation(request: HttpRequest, chosen: list[Row], verdict: str, problem: str = "") -> HttpResponse:
    included = [row for row in chosen if not _obstacle(row, verdict)]
    data = request.POST or request.GET
    context = {
        "verdict": verdict,
        "view": data.get("view", ""),
        "inbox": _inbox(data),
        "problem": problem,
        "rows": included,
        "left_out": [(row, why) for row in chosen if (why := _obstacle(row, verdict))],
        "totals": totals(included),
        "without_amount": sum(row.request.amount is None for row in included),
    }
    return render(request, "waypost/review/confirm_selection.html", context, status=400 if problem else 200)


def _report(request: HttpRequest, verdict: str, count: int, refusals: list[str], still_pending: int) -> None:
    level = messages.WARNING if refusals else messages.SUCCESS
    rest = f" {still_pending} of them must also be approved by somebody else." if still_pending else ""
    messages.add_message(request, level, f"{DONE[verdict]} {count - len(refusals)} of {count}.{rest}")
    for refusal in refusals[:MOST_REFUSALS_SHOWN]:
        messages.error(request, refusal)


def _back_to_inbox(request: HttpRequest, refusal: Refused) -> HttpResponse:
    messages.error(request, str(refusal))
    return redirect(_inbox(request.POST or request.GET))


def _inbox(data: QueryDict) -> str:
    """With the search, filters and order under which the selection was made."""
    return reverse("waypost:inbox", query=QueryDict(data.get("view", "")[:LONGEST_VIEW]))
