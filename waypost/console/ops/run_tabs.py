"""The tabs of a run's page. Each shows one page of its rows: those of the run's tree, but for its own journal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.core.paginator import Page, Paginator
from django.db.models import Case, F, OuterRef, Q, QuerySet, When
from django.http import HttpRequest

from waypost.approvals.models import Request
from waypost.console import tree, turns
from waypost.console.counting import count
from waypost.console.ops import approvers, conversation, crashes, stored, timeline
from waypost.forks import family
from waypost.runs.control.explain import explanations
from waypost.runs.database import clock
from waypost.runs.declarations.parameters import masked
from waypost.runs.models import BlobUse, Charge, Checkpoint, Run, Step
from waypost.runs.state import blobs, failures
from waypost.tools.effects import ledger
from waypost.tools.llm import transcripts
from waypost.tools.models import Effect
from waypost.tools.models.effect import WENT_OUT

STEPS_PER_PAGE, ROWS_PER_PAGE = 100, 50

Context = dict[str, Any]


@dataclass(frozen=True)
class Tab:
    name: str
    title: str
    # A tab with none is left out, unless it is `always` there.
    rows: Callable[[Run], QuerySet]
    more: Callable[[Run, Page], Context] = lambda run, page: {}
    always: bool = False
    per_page: int = ROWS_PER_PAGE


def effects_of(run: Run) -> QuerySet[Effect]:
    """What went out, or in observe mode would have. A fork has that of its family too, and an undo what it is for."""
    whose = Q(run__in=tree.of(run.id))
    if run.undoes or (run.first_id and not run.observe):
        others = [*ledger.answered_for(run).values_list("id", flat=True), *_unreached(run)]
        whose |= Q(id__in=others)
    return Effect.objects.filter(whose, status__in=[*WENT_OUT, Effect.Status.SIMULATED])


def _unreached(run: Run) -> set[UUID]:
    return set(family.unreached(run).values_list("id", flat=True))


def requests_of(run: Run) -> QuerySet[Request]:
    return Request.objects.filter(run__in=tree.of(run.id))


def _with_runs(rows: QuerySet) -> QuerySet:
    return rows.select_related("run").defer("run__input", "run__result")


def _steps(run: Run) -> QuerySet[Step]:
    return failures.listed(run.steps.order_by("id")).defer("checkpoint__context")


def _troubled(run: Run) -> QuerySet[Step]:
    crashed = Q(key__in=[key for crash in crashes.of(run) for key in crash.keys])
    return _steps(run).filter(crashed | Q(failures__gt=0) | Q(status__in=[Step.Status.IN_PROGRESS, Step.Status.FAILED]))


def _timeline(run: Run, page: Page) -> Context:
    drawn = timeline.draw(run, list(page), clock.now(), first=not page.has_previous(), last=not page.has_next())
    return {"timeline": drawn}


def _checkpoints(run: Run, page: Page) -> Context:
    return {"rows": [(step, _output(step.checkpoint) if hasattr(step, "checkpoint") else "(missing)") for step in page]}


def _output(checkpoint: Checkpoint) -> Any:
    return transcripts.masked_answer(stored.hint(checkpoint.output), checkpoint.context.get(transcripts.SECRET, ()))


def _effects_in_order(run: Run) -> QuerySet[Effect]:
    """What a fork has left behind comes first, since somebody must decide about it."""
    first = [Case(When(id__in=left, then=0), default=1)] if run.is_final and (left := _unreached(run)) else []
    return _with_runs(effects_of(run)).defer("result").order_by(*first, "created_at", "id")


def _effects(run: Run, page: Page) -> Context:
    approvals = approvers.of_calls((effect.run_id, effect.step_key) for effect in page)
    return {
        "rows": [
            (one, stored.hint(one.arguments, one.secret), approvals.get((one.run_id, one.step_key))) for one in page
        ],
        "unreached": _unreached(run),
    }


def _latest_children(run: Run) -> QuerySet[Run]:
    return run.children.exclude(status="handed_over").defer("input", "result").order_by("created_at")


def _children(run: Run, page: Page) -> Context:
    explained = explanations(list(page))
    return {"runs": [(child, explained[child.id]) for child in page]}


def _calls(run: Run) -> QuerySet[Charge]:
    step = Step.objects.filter(run=OuterRef("run"), key=OuterRef("step_key")).values("id")
    charges = _with_runs(Charge.objects.filter(run__in=tree.of(run.id)))
    return charges.defer("refused_answer").annotate(step=step, took=F("ended_at") - F("at")).order_by("id")


def _finished(run: Run) -> QuerySet[Step]:
    return run.steps.exclude(status=Step.Status.IN_PROGRESS).select_related("checkpoint").defer("inputs")


def _plan_versions(run: Run) -> QuerySet[Step]:
    versions = Step.objects.filter(run__in=tree.of(run.id), name="patterns.plan_version", ended_at__isnull=False)
    return _with_runs(versions).select_related("checkpoint").defer("inputs").order_by("-id")


def _artifacts(run: Run) -> QuerySet[BlobUse]:
    return _with_runs(BlobUse.objects.filter(run__in=tree.of(run.id))).exclude(name="").order_by("id")


def _plans(run: Run, page: Page) -> Context:
    steps = [step for step in page if hasattr(step, "checkpoint")]
    return {"rows": list(zip(steps, blobs.readable_all([step.checkpoint.output for step in steps]), strict=True))}


def _data(run: Run, page: Page) -> Context:
    given, result = Run.objects.values_list("input", "result").get(id=run.id)
    return {
        "input": stored.bounded(masked(blobs.readable(given), run.secret)),
        "result": stored.bounded(blobs.readable(result)),
    }


TABS = [
    Tab("timeline", "Timeline", _steps, _timeline, always=True, per_page=STEPS_PER_PAGE),
    Tab(
        "conversation",
        "Conversation",
        lambda run: transcripts.of(run.id),
        conversation.context,
        per_page=turns.PER_PAGE,
    ),
    Tab(
        "effects",
        "Effects",
        _effects_in_order,
        _effects,
    ),
    Tab(
        "requests",
        "Requests",
        lambda run: _with_runs(requests_of(run)).defer("arguments", "schema", "evidence").order_by("created_at", "id"),
    ),
    Tab("checkpoints", "Checkpoints", lambda run: _finished(run).order_by("id"), _checkpoints),
    Tab("plans", "Plans", _plan_versions, _plans),
    Tab("calls", "Metered calls", _calls),
    Tab("children", "Children", _latest_children, _children),
    Tab("artifacts", "Artifacts", _artifacts),
    Tab("data", "Input and result", lambda run: run.steps.none(), _data, always=True),
]


def context(request: HttpRequest, run: Run) -> Context:
    counts = {tab.name: count(tab.rows(run)) for tab in TABS}
    tab = next((tab for tab in TABS if tab.name == request.GET.get("tab")), TABS[0])
    troubled = tab.name == "timeline" and request.GET.get("show") == "trouble"
    rows = _troubled(run) if troubled else tab.rows(run)
    page = Paginator(rows, tab.per_page).get_page(request.GET.get("page"))
    return {
        "tabs": [(one, counts[one.name]) for one in TABS if one.always or counts[one.name] or one is tab],
        "tab": tab,
        "tab_template": f"waypost/ops/run/{tab.name}.html",
        "troubled": troubled,
        "page": page,
        # Input and result may be large, and are not worth reading again every few seconds.
        "live": not run.is_final and tab.name != "data",
    } | tab.more(run, page)
