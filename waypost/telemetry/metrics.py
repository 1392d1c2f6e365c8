"""/metrics. All are gauges read from PostgreSQL, so any web process gives the figures of the whole installation.

No query grows with history: each reads what is open now, or the newest rows of the last day through an index.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Count, Min
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily

from waypost.api.gate import Problem, guarded
from waypost.approvals.models import Request
from waypost.runs import conf, tenancy
from waypost.runs.control.explain import served_now
from waypost.runs.database import clock, sql
from waypost.runs.models import Meter, Run, Status, Worker
from waypost.runs.models.states import FINAL
from waypost.schedules.models import Schedule
from waypost.telemetry import exporting, samples
from waypost.telemetry.models import Bookmark
from waypost.tools.models import Effect, Hold

WINDOW = timedelta(days=1)
SAMPLE = 5000
OPEN = [status for status in Status.values if status not in FINAL]

Gauges = Iterator[GaugeMetricFamily]


@guarded
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    if not tenancy.sees_all():
        raise Problem(403, f"These figures cover all tenants, which an admin can grant to {request.user}.")
    return HttpResponse(generate_latest(_Installation()), content_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Installation:
    @transaction.atomic
    def collect(self) -> list[GaugeMetricFamily]:
        sql.rows("SET LOCAL statement_timeout = '5s'")
        now = clock.now()
        return [gauge for part in (_runs, _recovery, _approvals, _workers, _spend, _the_rest) for gauge in part(now)]


def _gauge(name: str, meaning: str, rows: Iterable[tuple[Any, ...]], *labels: str) -> GaugeMetricFamily:
    """Each row is the labels' values, then the figure."""
    gauge = GaugeMetricFamily(f"waypost_{name}", meaning, labels=labels)
    for *values, figure in rows:
        gauge.add_metric(values, figure.total_seconds() if isinstance(figure, timedelta) else float(figure))
    return gauge


def _single(name: str, meaning: str, figure: Any) -> GaugeMetricFamily:
    return _gauge(name, meaning, [] if figure is None else [(figure,)])


def _runs(now: datetime) -> Gauges:
    labels = ("agent", "status", "reason")
    groups = list(Run.objects.filter(status__in=OPEN).values_list(*labels).annotate(n=Count("*"), at=Min("changed_at")))
    yield _gauge("open_runs", "Runs that have not ended.", [group[:4] for group in groups], *labels)
    ages = {served.rpartition("@")[0]: timedelta(0) for served in served_now()}
    ages |= {agent: now - since for agent, status, _, _, since in groups if status == Status.QUEUED}
    yield _gauge("queue_age_seconds", "How long the oldest queued run has been queued.", ages.items(), "agent")
    recent = Run.objects.filter(created_at__gt=now - WINDOW).order_by("-created_at")[:SAMPLE]
    counts = [(*group, count) for group, count in Counter(recent.values_list("agent", "status")).items()]
    yield _gauge("recent_runs", "Runs of the last day, by their status now.", counts, "agent", "status")


def _recovery(now: datetime) -> Gauges:
    crashes = samples.crashes([now - WINDOW], WINDOW, SAMPLE)
    losses = {"lease_expired": 0, "process_died": 0} | Counter(loss for _, loss, _ in crashes)
    yield _gauge("recent_crashes", "Times in the last day that a run lost its worker.", losses.items(), "loss")
    judged = [unaided for _, _, unaided in crashes if unaided is not None]
    rate = sum(judged) / len(judged) if judged else None
    yield _single("recovery_ratio", "Share of those crashes after which the run went on with nobody's help.", rate)


def _approvals(now: datetime) -> Gauges:
    pending = Request.objects.filter(status=Request.Status.PENDING).aggregate(count=Count("*"), since=Min("created_at"))
    yield _single("pending_approvals", "Requests that wait for a person.", pending["count"])
    yield _single("approval_age_seconds", "How long the oldest of them has waited.", now - (pending["since"] or now))
    waited = sorted(wait for _, wait in samples.approvals([now - WINDOW], WINDOW, SAMPLE))
    quantiles = [(str(share), waited[math.ceil(share * len(waited)) - 1]) for share in (0.5, 0.9, 1) if waited]
    yield _gauge("approval_wait_seconds", "How long the last day's closed requests waited.", quantiles, "quantile")


def _workers(now: datetime) -> Gauges:
    workers = list(Worker.objects.filter(stopped_at=None, expires_at__gt=now - WINDOW).order_by("heartbeat_at"))
    yield _single("live_workers", "Workers whose heartbeat is current.", sum(one.expires_at > now for one in workers))
    # One beat is always on its way. A restarted container can have its predecessor's name, and then replaces it here.
    interval = timedelta(seconds=conf.heartbeat_seconds())
    beats = {str(one): max((now - one.heartbeat_at) // interval - 1, 0) for one in workers}
    yield _gauge("missed_heartbeats", "Heartbeats in a row that a worker has missed.", beats.items(), "worker")


def _spend(now: datetime) -> Gauges:
    today = now.astimezone(UTC)
    periods = (f"day {today:%Y-%m-%d} ", f"month {today:%Y-%m} ")
    meters = [meter for period in periods for meter in Meter.objects.filter(key__startswith=period)]
    labelled = [(meter.key.split(" ", 2)[::2], meter) for meter in meters]
    for name, meaning, column in (
        ("spend", "Money spent in this UTC day or month.", "cost"),
        ("spend_reserved", "Money set aside for calls under way.", "cost_reserved"),
        ("tokens", "Tokens used in this UTC day or month.", "tokens"),
    ):
        yield _gauge(name, meaning, [(*labels, getattr(one, column)) for labels, one in labelled], "period", "agent")


def _the_rest(now: datetime) -> Gauges:
    unknown = Effect.objects.filter(status=Effect.Status.UNKNOWN).count()
    yield _single("unknown_effects", "Effects whose outcome is not known.", unknown)
    duplicated = Effect.objects.filter(duplicated=True, sent_at__gt=now - WINDOW).count()
    yield _single("recent_duplicates", "Effects of the last day that a frozen worker sent twice.", duplicated)
    yield _single("writes_held", "1 while outside writes are on hold.", Hold.objects.exists())
    late = [(name, max(now - at, timedelta(0))) for name, at in Schedule.objects.values_list("name", "next_at") if at]
    yield _gauge("schedule_delay_seconds", "How long a schedule's next tick has been due.", late, "schedule")
    bookmark = Bookmark.objects.first()
    backlog = max(exporting.newest() - bookmark.position, 0) if bookmark else None
    yield _single("trace_backlog", "Events that the trace exporter has yet to read.", backlog)
