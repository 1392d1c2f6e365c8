"""Routes that list and decide approval requests and questions."""

from collections.abc import Callable
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from ninja import Query, Router
from pydantic import Field

from waypost import reports
from waypost.api import pages, shapes
from waypost.api.gate import Problem, require
from waypost.api.routing import Whose, found, reading, reply, writing
from waypost.approvals import decisions, roles
from waypost.approvals.models import Request
from waypost.display.diffs import UNREADABLE, Diff
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.runs.models import Run
from waypost.runs.state import chains
from waypost.runs.state.streaming import BlobDamaged
from waypost.runs.workspace.trees import EMPTY, Change

router = Router(tags=["approvals"])


class RequestFilter(pages.Paging, Whose):
    status: Request.Status | None = None
    run: UUID | None = Field(None, description="This run and its descendants")


@router.get("/approvals", response=reading(shapes.page_of(shapes.Request)))
def list_requests(request: HttpRequest, query: Query[RequestFilter]) -> HttpResponse:
    """Oldest first. `status=pending` gives those that wait for a decision."""
    rows = Request.objects.filter(status=query.status) if query.status else Request.objects.all()
    rows = rows.filter(query.condition("run__labels"))
    if query.run:
        rows = rows.filter(run__in=chains.with_descendants(found(Run.objects.only("chain_id"), query.run, "run")))
    return pages.by_age(rows, query, reports.request_reports)


@router.get("/approvals/{id}", response=reading(shapes.Request))
def read_request(request: HttpRequest, id: UUID) -> HttpResponse:
    return reply(reports.request_report(found(Request.objects.all(), id, "request")))


@router.get("/approvals/{id}/diff", response=reading(shapes.Diff) | {410: shapes.Problem})
def read_diff(request: HttpRequest, id: UUID, start: int = Query(0, ge=0), whole: bool = False) -> HttpResponse:
    """The files that the tool is given, against the run's first ones. With `whole`, every file counts as new."""
    asked = found(Request.objects.all(), id, "request")
    try:
        change = asked.change_of_files(whole=whole) or Change(EMPTY, EMPTY)
        part = Diff(asked.run_id, change, is_given=True).part(start)
    except UNREADABLE as error:
        raise Problem(410 if isinstance(error, BlobDamaged) else 503, error) from None
    files = [reports.file_report(file) for file in part.files]
    return reply({"files": files, "next": part.end if part.end < part.total else None})


@router.post("/approvals/{id}/approve", response=writing(shapes.Request))
def approve(request: HttpRequest, id: UUID, body: shapes.Approval = shapes.Approval()) -> HttpResponse:
    """Gives the request that now stands: a new one after an edit, and pending while it needs more votes."""
    if body.edit is not None:
        # With the code an edit is checked more closely. Without it, the stored schema serves.
        registry.load_if_possible()
    return _decide(request, id, lambda asked: decisions.approve(asked, request.user, note=body.reason, edit=body.edit))


@router.post("/approvals/{id}/reject", response=writing(shapes.Request))
def reject(request: HttpRequest, id: UUID, body: shapes.Rejection) -> HttpResponse:
    return _decide(request, id, lambda asked: decisions.reject(asked, request.user, body.reason), approving=False)


@router.post("/approvals/{id}/answer", response=writing(shapes.Request))
def answer(request: HttpRequest, id: UUID, body: shapes.Answer) -> HttpResponse:
    """For a question from `ask`."""
    return _decide(request, id, lambda asked: decisions.answer(asked, request.user, body.value))


def _decide(
    request: HttpRequest, id: UUID, decision: Callable[[Request], Request], *, approving: bool = True
) -> HttpResponse:
    require(request, roles.REVIEWER)
    asked = found(Request.objects.all(), id, "request")
    try:
        standing = decision(asked)
    except decisions.AlreadyDecided as error:
        raise Problem(409, error) from None
    except Refused as error:
        raise Problem(403 if decisions.obstacle(asked, request.user, approving=approving) else 422, error) from None
    return reply(reports.request_report(found(Request.objects.all(), standing.id, "request")))
