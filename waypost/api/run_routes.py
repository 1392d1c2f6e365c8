"""Routes that start runs, read them and act on them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import reverse
from ninja import Header, Query, Router
from pydantic import Field

from waypost import reports
from waypost.api import accepting, pages, shapes
from waypost.api.gate import Problem, may_still_read, require
from waypost.api.routing import Whose, found, load_agents, reading, refusing, reply, writing
from waypost.approvals import roles, tenant_grants
from waypost.forks import cuts, starting, undoing
from waypost.runs import labels
from waypost.runs.control import addressing, artifacts, operating, signals, submission
from waypost.runs.declarations import registry
from waypost.runs.models import BudgetPolicy, Run, Status
from waypost.runs.state import chains, policies, secrets, tenants, waits
from waypost.runs.values import Signal
from waypost.streams import serving
from waypost.tools.effects import resolving
from waypost.tools.models import Effect
from waypost.tools.models.effect import UNRESOLVED

router = Router(tags=["runs"])

STREAM_ERRORS = dict.fromkeys((401, 403, 404, 422, 503), shapes.Problem)
EVENTS = {"description": "OK", "content": {"text/event-stream": {"schema": {}}}}
ALL_READ = {"description": "The run has ended, and nothing is left to read"}


class RunFilter(pages.Paging, Whose):
    status: Status | None = None
    agent: shapes.Label | None = None
    key: shapes.Label | None = Field(None, description="Together with `agent`")
    parent: UUID | None = None


def _run(id: UUID) -> Run:
    return found(Run.objects.defer("input", "result"), id, "run")


def _current(id: UUID) -> Run:
    return chains.current(_run(id))


def _header() -> Any:
    return Header(None, alias="Idempotency-Key", description="Instead of `key`")


def _key(header: str | None, field: str | None) -> str | None:
    if header and field and header != field:
        raise Problem(422, "Idempotency-Key and `key` differ. One of them is enough.")
    return header or field


@router.get("/agents", response=reading(shapes.page_of(shapes.Agent)))
def list_agents(request: HttpRequest) -> HttpResponse:
    """The agents that can be submitted."""
    load_agents()
    return reply({"items": [reports.agent_report(agent) for agent in reports.offered_agents()], "next": None})


@router.post("/runs", response=writing(shapes.Run, 201), url_name="runs")
def submit_run(request: HttpRequest, body: shapes.Submission, header: shapes.Label | None = _header()) -> HttpResponse:
    """Starts a run, or gives the one that this agent already has under this key. For operators."""
    require(request, roles.OPERATOR)
    if body.policy:
        require(request, roles.ADMIN, "Choosing a budget policy")
    with refusing(403):
        tenant = tenant_grants.for_submission(request.user, body.tenant, in_person=True)
    key = _key(header, body.key)
    load_agents()
    with refusing(422):
        if tenant:
            tenants.named(tenant)
        labels.checked(body.labels)
        agent = registry.agent(body.agent)
        arguments = submission.checked_input(agent, body.input)
        artifacts.require_stored(submission.artifacts_in(arguments))
        policies.named(BudgetPolicy, body.policy or agent.policy)
    signal = Signal(body.signal.name, body.signal.payload, body.signal.key) if body.signal else None
    with refusing(409), refusing(422, addressing.BadSignal):
        run = addressing.submit(
            agent,
            arguments,
            key=key,
            user=request.user,
            observe=body.observe,
            policy=body.policy,
            tenant=tenant,
            labels=body.labels,
            checked=True,
            signal=signal,
        )
    return _created(run)


@router.get("/runs", response=reading(shapes.page_of(shapes.RunSummary)), url_name="runs")
def list_runs(request: HttpRequest, query: Query[RunFilter]) -> HttpResponse:
    """Newest first. Of a chain only the latest run, unless `status` is `handed_over`."""
    chosen = query.model_dump(exclude={"limit", "cursor", *Whose.model_fields}, exclude_none=True)
    rows = (
        Run.objects.filter(query.condition("labels"), **chosen).select_related("submitted_by").defer("input", "result")
    )
    rows = rows.exclude(status__in=chains.unlisted(query.status))
    # An operator could confirm a key by submitting it.
    if query.key and not roles.has_role(request.user, roles.OPERATOR):
        rows = rows.filter(id__in=secrets.showing(query.key, rows.values_list("id", flat=True)))

    def summaries(runs: Sequence[Run]) -> list[reports.Report]:
        accepting.note_reading(request, runs)
        return reports.run_summaries(runs)

    return pages.by_age(rows, query, summaries, newest_first=True)


@router.get("/runs/{id}", response=reading(shapes.Run))
def read_run(request: HttpRequest, id: UUID, exact: bool = False) -> HttpResponse:
    """For one that has handed over, the latest run of its chain, unless `exact`."""
    run = found(Run.objects.all(), id, "run")
    run = run if exact else chains.current(run)
    accepting.note_reading(request, [run])
    return reply(reports.run_details(run))


@router.get("/runs/{id}/steps", response=reading(shapes.page_of(shapes.Step)))
def list_steps(request: HttpRequest, id: UUID, query: Query[pages.Paging]) -> HttpResponse:
    """In the order in which they were first recorded."""
    return pages.by_number(reports.steps_of(_run(id)), query, partial(reports.each, reports.step_report))


@router.get("/runs/{id}/waits", response=reading(shapes.page_of(shapes.Wait)))
def list_waits(request: HttpRequest, id: UUID, query: Query[pages.Paging]) -> HttpResponse:
    """What the run waits for now, oldest first."""
    accepting.note_reading(request, [run := _current(id)])
    return pages.by_number(waits.open_for(run.id), query, partial(reports.each, reports.wait_report))


@router.get("/runs/{id}/effects", response=reading(shapes.page_of(shapes.Effect)))
def list_effects(request: HttpRequest, id: UUID, query: Query[pages.Paging]) -> HttpResponse:
    """What the run has tried to do to the outside, oldest first."""
    return pages.by_age(reports.effects_of(_run(id)), query, partial(reports.each, reports.effect_report))


@router.get("/runs/{id}/unreached", response=reading(shapes.page_of(shapes.Effect)))
def list_unreached(request: HttpRequest, id: UUID, query: Query[pages.Paging]) -> HttpResponse:
    """Of a fork that has ended: the earlier runs' writes that stand, and that it did not make."""
    return pages.by_age(reports.unreached_by(_run(id)), query, partial(reports.each, reports.effect_report))


@router.get("/runs/{id}/charges", response=reading(shapes.page_of(shapes.Charge)))
def list_charges(request: HttpRequest, id: UUID, query: Query[pages.Paging]) -> HttpResponse:
    """Each request to a model and each attempt of a paid tool, oldest first."""
    return pages.by_number(_run(id).charges.all(), query, partial(reports.each, reports.charge_report))


@router.get("/runs/{id}/stream", response=STREAM_ERRORS, openapi_extra={"responses": {200: EVENTS, 204: ALL_READ}})
def read_stream(request: HttpRequest, id: UUID, after: int = 0) -> HttpResponseBase:
    """The run's live output as server-sent events, after the entry that `Last-Event-ID` or else `after` names."""
    run = _run(id)
    with refusing(422):
        cursor = serving.resumed(request, run, after)
    return serving.response(request, cursor, partial(may_still_read, request, run.tenant))


@router.post("/runs/{id}/signals", response=writing(shapes.SignalReceipt))
def send_signal(
    request: HttpRequest, id: UUID, body: shapes.Signal, header: shapes.Label | None = _header()
) -> HttpResponse:
    """It is kept until a `wait_for` takes it. For operators."""
    actor, run, key = require(request, roles.OPERATOR), _run(id), _key(header, body.key)

    def status() -> int:
        now = _current(id)
        key_taken = key and signals.sent_before(now, body.name, key)
        return 409 if now.is_final or now.stop or key_taken else 422

    with refusing(status):
        sent = signals.send(run, body.name, body.payload, key=key, actor=actor)
    return reply({"run": str(id), "name": body.name, "sent": sent})


@router.post("/runs/{id}/cancel", response=writing(shapes.RunSummary))
def cancel_run(request: HttpRequest, id: UUID, body: shapes.Cancellation = shapes.Cancellation()) -> HttpResponse:
    """Ends the run and its children, and withdraws their requests. For operators."""
    return _operate(request, id, operating.cancel, note=body.reason, undo=body.undo)


@router.post("/runs/{id}/pause", response=writing(shapes.RunSummary))
def pause_run(request: HttpRequest, id: UUID, body: shapes.Intervention = shapes.Intervention()) -> HttpResponse:
    """Stops the run after its current step. For operators."""
    return _operate(request, id, operating.pause, note=body.reason)


@router.post("/runs/{id}/resume", response=writing(shapes.RunSummary))
def resume_run(request: HttpRequest, id: UUID, body: shapes.Resumption = shapes.Resumption()) -> HttpResponse:
    """Has a paused or blocked run try again. For operators."""
    return _operate(request, id, accepting.resume, note=body.reason, accept=body.accept)


@router.post("/runs/{id}/fork", response=writing(shapes.Run, 201))
def fork_run(request: HttpRequest, id: UUID, body: shapes.Forking = shapes.Forking()) -> HttpResponse:
    """Runs it again from a step, as a new run that makes no write twice. An open run is cancelled. For operators."""
    actor, run = require(request, roles.OPERATOR), _run(id)
    load_agents()
    if body.from_step is not None:
        with refusing(422):
            cuts.named(run, body.from_step)
    with refusing(409):
        return _created(starting.fork(run, body.from_step, observe=body.observe, actor=actor, note=body.reason))


@router.post("/runs/{id}/undo", response=writing(shapes.Run, 201))
def undo_run(request: HttpRequest, id: UUID, body: shapes.Undoing = shapes.Undoing()) -> HttpResponse:
    """Starts a run that undoes the writes of one that has ended. For operators."""
    actor, run = require(request, roles.OPERATOR), _run(id)
    load_agents()
    with refusing(409):
        return _created(undoing.undo(run, unreached=body.unreached, actor=actor, note=body.reason))


def _created(run: Run) -> HttpResponse:
    return reply(reports.run_details(run), 201, Location=reverse("waypost:api:read_run", args=[run.id]))


def _operate(request: HttpRequest, id: UUID, act: Callable[..., Run], **options: Any) -> HttpResponse:
    actor = require(request, roles.OPERATOR)
    with refusing(409):
        act(_run(id), actor=actor, **options)
    return reply(reports.run_summary(_current(id)))


@router.post("/effects/{key}/complete", response=writing(shapes.Effect))
def complete_call(request: HttpRequest, key: UUID, body: shapes.Completion) -> HttpResponse:
    """Answers a tool call that returned `Pending`. The same answer may be sent twice. For operators."""
    actor, effect = require(request, roles.OPERATOR), found(Effect.objects.all(), key, "tool call with the key")
    load_agents()
    unanswered = Effect.objects.filter(id=key, status__in=UNRESOLVED)
    with refusing(lambda: 422 if unanswered.exists() else 409):
        resolving.complete(effect.key, body.result, actor=actor)
    effect.refresh_from_db()
    return reply(reports.effect_report(effect))
