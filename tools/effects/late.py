"""Records what a worker did after it had lost its lease in the middle of a call. These writes are not fenced."""

import logging
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import Error as DatabaseError
from django.db import IntegrityError, transaction
from django.db.models import Exists, OuterRef, QuerySet

from waypost.runs import conf
from waypost.runs.context import unchecked
from waypost.runs.database import clock, sql
from waypost.runs.engine.scope import FALLBACK_SCOPE
from waypost.runs.errors import DoNotRetry, Retry
from waypost.runs.models import Event, Run
from waypost.runs.state import lifecycle, waits
from waypost.tools.definitions import ToolDefinition
from waypost.tools.effects import ledger, resuming
from waypost.tools.effects.action import Action
from waypost.tools.models import Effect
from waypost.tools.models.effect import WENT_OUT

DUPLICATE_CHECKED = "effect.duplicate_checked"

Status = Effect.Status

logger = logging.getLogger(__name__)


@transaction.atomic
def record(action: Action, attempt: int, outcome: dict[str, Any] | None) -> None:
    """`outcome` is None where the tool returned Pending."""
    sql.limit_idling(conf.lease())
    run = lifecycle.lock(action.step.session.run.id)
    effect = Effect.objects.get(id=action.key)
    ledger.log(effect, "effect.late_result", late_attempt=attempt, reference=(outcome or {}).get("reference", ""))
    _report_if_replaced(run, effect, action.tool, attempt, "landed late")
    is_open = effect.status in (Status.PROPOSED, Status.UNKNOWN, Status.ABANDONED)
    if is_open or (effect.status == Status.SENDING and effect.attempt == attempt):
        _adopt(run, effect, outcome)


class Watch:
    """Around a tool's function. It ends while the call counts as under way, so a kill leaves this to the supervisor.

    Not a generator, which would assign to the tool's error though that may be frozen.
    """

    def __init__(self, action: Action, attempt: int) -> None:
        self._action, self._attempt = action, attempt

    def __enter__(self) -> None:
        # Unlike the monotonic clock, this one goes on while the machine is suspended.
        self._deadline = time.time() + self._action.timeout.total_seconds()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not isinstance(error, Retry | DoNotRetry):
            doubt_if_overdue(self._action, self._attempt, self._deadline)


def doubt_if_overdue(action: Action, attempt: int, deadline: float) -> None:
    if time.time() > deadline:
        owned = action.step.session.run
        with unchecked(), suppress(DatabaseError), transaction.atomic():
            if found := _lock_if_lost(owned.id, owned.epoch, action.step.key):
                _doubt(*found, action.tool, attempt, timedelta(0))


@transaction.atomic
def doubt_killed(run_id: UUID, epoch: int, key: str, deadline: float, killed: float) -> None:
    """For a call that was killed only well after its deadline. The times are this host's monotonic ones."""
    if (found := _lock_if_lost(run_id, epoch, key)) and (effect := found[1]).sent_at:
        was_resent = effect.sent_at > clock.now() - timedelta(seconds=time.monotonic() - deadline)
        ago = timedelta(seconds=time.monotonic() - killed)
        _doubt(*found, resuming.tool_of(effect), effect.attempt - was_resent, ago)


def _lock_if_lost(run_id: UUID, epoch: int, key: str) -> tuple[Run, Effect] | None:
    """While the lease stands nobody has judged the attempt, and whoever does so counts from then."""
    sql.limit_idling(conf.lease())
    run = lifecycle.locking().filter(id=run_id).exclude(epoch=epoch).first()
    effect = run.effects.filter(step_key=key).first() if run else None
    return (run, effect) if run and effect else None


def _doubt(run: Run, effect: Effect, tool: ToolDefinition | None, attempt: int, ended_ago: timedelta) -> None:
    """The attempt may have been sending until it ended, so whatever proved it absent before that proved nothing."""
    quiet_at = clock.now() - ended_ago + (tool.settle_time if tool else timedelta(0))
    judged_from = effect.sent_at if effect.attempt > attempt else effect.quiet_at
    if (tool and tool.atomic) or effect.duplicated or judged_from is None or judged_from > quiet_at:
        return
    if _report_if_replaced(run, effect, tool, attempt, "may have landed late"):
        return
    if effect.status == Status.UNKNOWN:
        Effect.objects.filter(id=effect.id).update(quiet_at=quiet_at)
    elif effect.status == Status.PROPOSED:
        why = f"Attempt {attempt} was still at work after it had been given up."
        ledger.change(effect, Status.UNKNOWN, why=why, note=why, quiet_at=quiet_at)


def _report_if_replaced(run: Run, effect: Effect, tool: ToolDefinition | None, attempt: int, landed: str) -> bool:
    harmless = tool and (tool.repeatable or tool.idempotent_for)
    if effect.attempt > attempt and effect.status in WENT_OUT and not harmless:
        after = f"attempt {effect.attempt} had been sent"
    elif effect.status == Status.ABANDONED:
        after = "the run had gone on as if it had not happened"
    elif run.effects.filter(step_key__startswith=effect.step_key + FALLBACK_SCOPE, status__in=WENT_OUT).exists():
        after = "its fallback had been sent"
    else:
        return False
    _report(effect, f"attempt {attempt} {landed}, after {after}")
    return True


def _report(effect: Effect, what: str) -> None:
    Effect.objects.filter(id=effect.id).update(duplicated=True)
    ledger.log(effect, "effect.duplicate", detail=what)
    logger.critical("DUPLICATE EFFECT %s of run %s: %s. Check the receiver.", effect, effect.run_id, what)


def unchecked_duplicates() -> QuerySet[Effect]:
    """Until an operator says that the receiver was checked. A further duplicate of the same effect counts anew."""
    of_effect = Event.objects.filter(run=OuterRef("run"), key=OuterRef("step_key"))
    later = Event.objects.filter(run=OuterRef("run"), key=OuterRef("key"), id__gt=OuterRef("id"))
    reports = of_effect.filter(~Exists(later.filter(kind=DUPLICATE_CHECKED)), kind="effect.duplicate")
    return Effect.objects.filter(Exists(reports), duplicated=True).order_by("-sent_at")


def _adopt(run: Run, effect: Effect, outcome: dict[str, Any] | None) -> None:
    try:
        with transaction.atomic():
            if outcome is None:
                ledger.change(effect, Status.PENDING, via="late")
            else:
                ledger.finish(effect, outcome, "late")
    except IntegrityError:
        return  # Another run has taken its `once` identity since, and the duplicate is reported.
    lifecycle.wake(run, waits.open_for(run.id).filter(key=effect.step_key), "late result")
