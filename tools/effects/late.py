"""Keeps the result of a worker that lost its lease while its call was under way. This one write is not fenced."""

import logging
from typing import Any

from django.db import IntegrityError, transaction

from waypost.runs import conf
from waypost.runs.database import sql
from waypost.runs.engine.scope import FALLBACK_SCOPE
from waypost.runs.models import Run
from waypost.runs.state import lifecycle, waits
from waypost.tools.effects import ledger
from waypost.tools.effects.action import Action
from waypost.tools.models import Effect
from waypost.tools.models.effect import WENT_OUT

Status = Effect.Status

logger = logging.getLogger(__name__)


@transaction.atomic
def record(action: Action, attempt: int, outcome: dict[str, Any] | None) -> None:
    """`outcome` is None where the tool returned Pending."""
    sql.limit_idling(conf.lease())
    run = lifecycle.lock(action.step.session.run.id)
    effect = Effect.objects.get(id=action.key)
    ledger.log(effect, "effect.late_result", late_attempt=attempt, reference=(outcome or {}).get("reference", ""))
    harmless = action.tool.repeatable or action.tool.idempotent_for
    if effect.attempt > attempt and effect.status in WENT_OUT and not harmless:
        _report(effect, f"attempt {attempt} landed late, after attempt {effect.attempt} had been sent")
    elif effect.status == Status.ABANDONED:
        _report(effect, f"attempt {attempt} landed late, after the run had gone on as if it had not happened")
    elif run.effects.filter(step_key__startswith=effect.step_key + FALLBACK_SCOPE, status__in=WENT_OUT).exists():
        _report(effect, f"attempt {attempt} landed late, after its fallback had been sent")
    is_open = effect.status in (Status.PROPOSED, Status.UNKNOWN, Status.ABANDONED)
    if is_open or (effect.status == Status.SENDING and effect.attempt == attempt):
        _adopt(run, effect, outcome)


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


def _report(effect: Effect, what: str) -> None:
    Effect.objects.filter(id=effect.id).update(duplicated=True)
    ledger.log(effect, "effect.duplicate", detail=what)
    logger.critical("DUPLICATE EFFECT %s of run %s: %s. Check the receiver.", effect, effect.run_id, what)
