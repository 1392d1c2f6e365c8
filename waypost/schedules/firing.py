"""Turns due ticks into runs. The run, the tick's record and the move to the next tick commit together."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from uuid import UUID

from django.db import InterfaceError, OperationalError, transaction
from django.db.models import Exists, OuterRef, Subquery

from waypost.runs.control import submission
from waypost.runs.control.explain import served_now
from waypost.runs.database import clock, prepared
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused, describe
from waypost.runs.models import Run
from waypost.runs.state import events, routing
from waypost.runs.text import clean
from waypost.schedules import cron
from waypost.schedules.models import Schedule, Tick

BATCH = 50
TICKS_KEPT = 200
# A tick that is older than this when a sweeper comes by was missed.
GRACE = timedelta(minutes=5)
ANY_DUE = "SELECT 1 FROM waypost_schedule WHERE next_at <= statement_timestamp() + %s LIMIT 1"

Outcome = Tick.Outcome

logger = logging.getLogger(__name__)


def fire_due() -> None:
    """Only for the agents that this process has loaded: other workers may serve the rest."""
    if not prepared.rows(ANY_DUE, [clock.offset]):
        return
    known = {agent.name for agent in registry.agents()}
    due = Schedule.objects.filter(next_at__lte=clock.expression(), agent__in=known)
    for id in list(due.order_by("next_at").values_list("id", flat=True)[:BATCH]):
        with transaction.atomic():
            if schedule := due.select_for_update(no_key=True, skip_locked=True).filter(id=id).first():
                _fire(schedule, clock.now())


def pass_over_due(why: str) -> int:
    """Records every schedule's due ticks as missed, and starts nothing for them. Needs a transaction."""
    now = clock.now()
    due = list(Schedule.objects.filter(next_at__lte=now).select_for_update(no_key=True).order_by("id"))
    for schedule in due:
        assert schedule.next_at is not None
        _record(schedule, schedule.next_at, Outcome.MISSED, f"Nothing was started until {clock.in_words(now)}: {why}")
        _move_on(schedule, schedule.tick_after(now))
    return len(due)


def follow(run: Run, successor: Run) -> None:
    """A tick names the latest run of its chain, so that the overlap rule finds it. Not one that observes beside it."""
    Tick.objects.filter(run=run.id if run.observe else run.known_id).update(run=successor)


def trouble(schedule: Schedule) -> str:
    """Why it is not starting runs; empty if nothing is known to be wrong."""
    return troubles([schedule])[schedule.id]


def troubles(schedules: Sequence[Schedule]) -> dict[int, str]:
    """By id."""
    agents = {served.rpartition("@")[0] for served in served_now()}
    newest = Tick.objects.filter(schedule=OuterRef("id")).order_by("-at").values("id")[:1]
    listed = Schedule.objects.filter(id__in=[one.id for one in schedules])
    last_ticks = Tick.objects.filter(id__in=listed.annotate(last=Subquery(newest)).values("last"))
    last = {tick.schedule_id: tick for tick in last_ticks}
    pools = routing.pools()
    return {one.id: _trouble(one, agents, pools.get(one.agent), last.get(one.id)) for one in schedules}


def _trouble(schedule: Schedule, served_agents: set[str], pool: str | None, last: Tick | None) -> str:
    if not schedule.enabled:
        return ""
    if schedule.is_orphaned:
        return f"It starts no runs, because {_orphaned(schedule)}. An admin who saves it becomes its owner."
    if schedule.agent not in served_agents:
        where = f" in the pool {pool}" if pool else ""
        return f"No live worker serves {schedule.agent}{where}, so nothing runs until one does."
    if last and last.outcome in (Outcome.FAILED, Outcome.SKIPPED):
        return f"Its last tick, at {clock.in_words(last.at)}, started no run. {last.detail}"
    return ""


def _orphaned(schedule: Schedule) -> str:
    assert schedule.owner is not None
    loss = "lost the right to submit runs" if schedule.owner.is_active else "was deactivated"
    return f"its owner, {schedule.owner.get_username()}, {loss}"


def _fire(schedule: Schedule, now: datetime) -> None:
    first = schedule.next_at
    assert first is not None
    try:
        tick, following = cron.latest_tick(schedule.cron, schedule.zone, first, now), schedule.tick_after(now)
    except Exception as error:  # Such as a zone that this machine does not know. It must not stop the sweep.
        _fail(schedule, first, f"Its next tick cannot be worked out ({describe(error)}). An admin must correct it.")
        _move_on(schedule, None)
        return
    if now - tick > GRACE and schedule.missed == Schedule.Missed.SKIP:
        _record(schedule, first, Outcome.MISSED, f"No worker came by until {clock.in_words(now)}.")
    else:
        if tick > first:
            _record(schedule, first, Outcome.MISSED, f"No worker came by before the tick of {clock.in_words(tick)}.")
        _start(schedule, tick)
    _move_on(schedule, following)


def _start(schedule: Schedule, tick: datetime) -> None:
    if schedule.ticks.filter(at=tick).exists():  # The database's clock was set back.
        return
    if schedule.is_orphaned:
        _fail(schedule, tick, f"An admin had to take it over, because {_orphaned(schedule)}.")
        return
    if schedule.overlap == Schedule.Overlap.SKIP and (earlier := _open_run(schedule)):
        _record(schedule, tick, Outcome.SKIPPED, f"Run {earlier[0]} was still {earlier[1]}.")
        return
    try:
        with transaction.atomic():
            run = submission.submit(
                registry.agent(schedule.agent),
                schedule.input,
                key=f"schedule:{schedule.id}:{tick:%Y-%m-%dT%H:%MZ}",
                user=schedule.owner,
                tenant=schedule.tenant_id or "",
                observe=schedule.observe,
                policy=schedule.policy.name if schedule.policy else None,
            )
    except (OperationalError, InterfaceError):
        raise
    except Exception as error:
        _fail(schedule, tick, str(error) if isinstance(error, Refused) else describe(error))
    else:
        _record(schedule, tick, Outcome.STARTED, run=run)


def _open_run(schedule: Schedule) -> tuple[UUID, str] | None:
    """In one statement, since a chain may hand over between two."""
    started, unended = schedule.ticks.values("run"), Run.objects.filter(ended_at=None).values_list("id", "status")
    found = unended.filter(id__in=started).union(unended.filter(first_id__in=started, observe=False), all=True)
    return next(iter(found[:1]), None)


def _fail(schedule: Schedule, tick: datetime, why: str) -> None:
    _record(schedule, tick, Outcome.FAILED, why)
    events.log(None, "schedule.failed", f"schedule:{schedule.id}", name=schedule.name, detail=why)
    logger.error("Schedule %s could not start its run. %s", schedule, why)


def _record(schedule: Schedule, at: datetime, outcome: str, detail: str = "", run: Run | None = None) -> None:
    schedule.ticks.get_or_create(at=at, defaults={"outcome": outcome, "detail": clean(detail), "run": run})


def _move_on(schedule: Schedule, following: datetime | None) -> None:
    Schedule.objects.filter(id=schedule.id).update(next_at=following)
    old = schedule.ticks.filter(id__in=schedule.ticks.order_by("-at").values("id")[TICKS_KEPT:])
    # The overlap rule finds open runs and their forks through their ticks.
    open_forks = Run.objects.filter(first_id=OuterRef("run"), ended_at=None)
    old.exclude(run__isnull=False, run__ended_at=None).exclude(Exists(open_forks)).delete()
