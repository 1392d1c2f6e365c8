"""One attempt of a writing tool: commit the intent, make the call, commit the result."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import psycopg
from django.db import connection

from waypost.runs import codec
from waypost.runs.database import clock
from waypost.runs.engine.faults import Point
from waypost.runs.engine.idling import IdleTimeout
from waypost.runs.engine.interrupts import PASS_THROUGH, Cancelled, JournalError, LeaseLost
from waypost.runs.engine.journal import fence
from waypost.runs.engine.live_step import FINISH_PARTS, OPEN_STEP
from waypost.runs.errors import DoNotRetry, Retry, describe
from waypost.runs.text import clean_json
from waypost.tools.effects import delivery, holding, late, ledger, settling
from waypost.tools.effects.action import Action, Attempt
from waypost.tools.effects.keys import Keys, Stored
from waypost.tools.models import Effect
from waypost.tools.values import Pending

Status = Effect.Status

# After a longer gap between the intent and the send, the lease is checked and the time recorded again.
STALL_SECONDS = 0.25
MOST_RESTAMPS = 5
# So that a tool that reports its progress all the time costs few writes.
RECORDED_AHEAD_SECONDS = 10

# An undo is what a stopping run is there to do, so only a pause or the hold keeps it back.
MAY_SEND = "AND (stop = '' OR %(undoes)s::uuid IS NOT NULL) AND NOT paused AND NOT EXISTS (SELECT FROM waypost_hold)"

INTENT = f"""{fence(condition=MAY_SEND)}, step AS ({OPEN_STEP}), effect AS (
    INSERT INTO waypost_effect (id, run_id, step_key, tool, tool_version, status, undoes_id, arguments, secret,
                              attempt, first_sent_at, sent_at, quiet_at, created_at)
    SELECT %(effect)s, id, %(key)s, %(name)s, %(tool_version)s, 'sending', %(undoes)s::uuid, %(arguments)s,
           %(secret)s::jsonb, %(attempt)s, now, now, now + %(may_land_for)s, now
    FROM fence ON CONFLICT (id) DO UPDATE
    SET status = 'sending', arguments = excluded.arguments, attempt = excluded.attempt, sent_at = excluded.sent_at,
        first_sent_at = coalesce(waypost_effect.first_sent_at, excluded.sent_at), lookups = 0, fruitless_lookups = 0,
        quiet_at = greatest(waypost_effect.quiet_at, excluded.quiet_at), refused = false
), event AS (
    INSERT INTO waypost_event (run_id, at, kind, key, data)
    SELECT id, now, 'effect.status', %(key)s, %(intent)s::jsonb FROM fence
) SELECT * FROM fence"""

RESULT = f"""{FINISH_PARTS}, effect AS (
    UPDATE waypost_effect SET status = 'done', result = %(output)s, reference = %(reference)s, via = ''
    FROM fence WHERE waypost_effect.id = %(effect)s
), effect_event AS (
    INSERT INTO waypost_event (run_id, at, kind, key, data)
    SELECT id, now, 'effect.status', %(key)s, %(done)s::jsonb FROM fence
) SELECT * FROM fence"""

# Not behind the fence: whoever takes the run over changes the status before it reads the keys.
KEYS = "UPDATE waypost_effect SET keys = %s::jsonb WHERE id = %s AND attempt = %s AND status IN ('sending', 'done')"

# A resend must still be over before the receiver forgets its key.
EXTEND = """
UPDATE waypost_effect SET quiet_at = greatest(quiet_at, statement_timestamp() + %(longer)s)
WHERE id = %(effect)s AND attempt = %(attempt)s AND status = 'sending'
  AND coalesce(statement_timestamp() + %(longer)s < first_sent_at + %(key_lasts)s::interval, true)
  AND EXISTS (SELECT FROM waypost_run WHERE id = %(run)s AND epoch = %(epoch)s FOR SHARE)"""

_spare_connections = threading.Semaphore(2)


def send(action: Action) -> Attempt | None:
    """None if nothing was sent because the effect has moved on, so that the call must be looked at afresh."""
    step, place, before = action.step, action.place(), action.effect
    attempt = Attempt(before.attempt + 1 if before else 1)
    stamped = time.monotonic()
    if not _commit_intent(action, attempt):
        return None
    step.reach(Point.AFTER_INTENT)
    for _ in range(MOST_RESTAMPS):
        if time.monotonic() - stamped <= STALL_SECONDS:
            break
        stamped = time.monotonic()
        if not _restamp(action, before):
            return None
    keys = place.memo["keys"] = _keys(action, attempt)
    place.idle = IdleTimeout.of(action.tool, _Extensions(action, attempt, stamped).grant)
    try:
        with step.session.inside(step.key, place, action.timeout, since=stamped), late.Watch(action, attempt.number):
            step.reach(Point.IN_CALL)
            value = action.invoke()
            step.reach(Point.AFTER_CALL)
            keys.require_complete()
            outcome = None if isinstance(value, Pending) else ledger.outcome_of(action.tool, value)
    except Cancelled as cancelled:
        # The author's word that nothing was done counts only if nothing was broken off behind their back.
        did_nothing = isinstance(cancelled.__context__, Retry | DoNotRetry) and not place.stopping.was_forced
        status = Status.PROPOSED if did_nothing and not action.in_doubt else Status.UNKNOWN
        settling.mark_failed(action, Attempt(attempt.number, cancelled, time.monotonic() - stamped), status)
        raise
    except PASS_THROUGH:
        raise
    except BaseException as error:
        if keys.keys:
            keys.note_failure()
            rows = Effect.objects.filter(id=action.key)
            step.journal.transaction(lambda: rows.update(keys=keys.stored, refused=keys.resend_is_futile))
        return Attempt(attempt.number, error, time.monotonic() - stamped)
    try:
        if outcome is None:
            place.stream.flush()
            delivery.note_pending(action, value)
        else:
            _commit_result(action, attempt, outcome)
    except (LeaseLost, JournalError):
        step.journal.read(lambda: late.record(action, attempt.number, outcome))
        raise
    return attempt


class _Extensions:
    """A write gets more time only once its effect says that it may land that late, or a look-up could come too soon."""

    def __init__(self, action: Action, attempt: Attempt, stamped: float) -> None:
        self._action, self._attempt = action, attempt
        self._recorded = stamped + action.timeout.total_seconds()
        self._next_try = 0.0

    def grant(self, wanted: float) -> float:
        if wanted > self._recorded and (now := time.monotonic()) >= self._next_try:
            ahead = wanted + min(self._action.timeout.total_seconds(), RECORDED_AHEAD_SECONDS)
            if self._record(timedelta(seconds=ahead - now)):
                self._recorded = ahead
            else:
                self._next_try = time.monotonic() + STALL_SECONDS
        return min(wanted, self._recorded)

    def _record(self, longer: timedelta) -> bool:
        action, session, tool = self._action, self._action.step.session, self._action.tool
        values = {
            "effect": action.key,
            "attempt": self._attempt.number,
            "run": session.run.id,
            "epoch": session.run.epoch,
            "longer": longer + tool.settle_time + clock.offset,
            "key_lasts": tool.idempotent_for if action.in_doubt and not tool.repeatable else None,
        }
        with suppress(psycopg.Error), _connect(action) as link:
            return bool(link.execute(EXTEND, values).rowcount)
        return False


def _keys(action: Action, attempt: Attempt) -> Keys:
    def save(stored: Stored) -> None:
        try:
            with _connect(action) as link:
                saved = link.execute(KEYS, [json.dumps(stored), action.key, attempt.number]).rowcount
        except psycopg.Error as error:
            raise Retry(f"The request was not sent, since its key could not be recorded: {describe(error)}") from None
        if not saved:
            raise Retry("The request was not sent, since this attempt has been given up.")

    earlier = action.effect.keys if action.effect else []
    return Keys(str(action.key), attempt.number, earlier, in_doubt=action.in_doubt, save=save)


@contextmanager
def _connect(action: Action) -> Iterator[psycopg.Connection[Any]]:
    """A connection of its own: the tool may be in a transaction or an event loop, or have drained the pool."""
    if enclosing := action.step.session.enclosing:
        yield enclosing.connection
        return
    with _spare_connections, psycopg.connect(**connection.get_connection_params(), autocommit=True) as link:
        yield link


def _commit_intent(action: Action, attempt: Attempt) -> bool:
    step, tool, before = action.step, action.tool, action.effect
    values = step.values() | {
        "effect": action.key,
        "tool_version": tool.ledger_version,
        "undoes": action.undoes.id if action.undoes else None,
        "arguments": step.pack(action.encoded_arguments()),
        "secret": json.dumps(tool.secret),
        "attempt": attempt.number,
        "may_land_for": action.timeout + tool.settle_time,
        "intent": json.dumps({"tool": tool.name, "attempt": attempt.number, "status": "sending"}),
    }

    def compare_and_set() -> bool | None:
        assert before is not None
        unchanged = Effect.objects.filter(id=before.id, status=before.status, attempt=before.attempt).exists()
        if not unchanged or (action.in_doubt and not settling.may_resend(tool, before, step.journal.now)):
            return None
        return step.journal.statement(INTENT, values)

    committed = step.journal.transaction(compare_and_set) if before else step.journal.statement(INTENT, values)
    if committed is False:
        holding.wait_or_hand_back(step)
    step.remember()
    return bool(committed)


def _restamp(action: Action, before: Effect | None) -> bool:
    """Settling counts from the last lease check, and by now the run may be cancelled or the key too old."""
    journal, tool = action.step.journal, action.tool

    def write() -> bool:
        effect = Effect.objects.get(id=action.key)
        if effect.status != Status.SENDING:
            return False
        key_too_old = action.in_doubt and not settling.may_resend(tool, effect, journal.now)
        if key_too_old or (journal.called_off and not action.undoes):
            ledger.change(effect, before.status if before else Status.PROPOSED, why="it was stopped before the send")
            return False
        quiet_at = journal.now + action.timeout + tool.settle_time
        Effect.objects.filter(id=effect.id).update(sent_at=journal.now, quiet_at=quiet_at)
        return True

    if journal.transaction(write):
        return True
    action.step.session.give_way_if_due()
    return False


def _commit_result(action: Action, attempt: Attempt, outcome: dict[str, Any]) -> None:
    step, tool, result = action.step, action.tool, outcome["result"]
    if tool.verify or tool.once or action.undoes or result is None or not codec.fits(codec.load(result), tool.returns):
        # The effect is recorded before anything else gets a chance to go wrong.
        step.journal.transaction(lambda: ledger.finish(Effect.objects.get(id=action.key), outcome, ""))
        action.reload()
        return
    facts = {"tool": tool.name, "attempt": attempt.number, "status": "done", "reference": outcome["reference"]}
    step.on_finish = None
    step.finish(
        outcome["result"],
        sql=RESULT,
        effect=action.key,
        reference=outcome["reference"],
        done=json.dumps(clean_json(facts)),
    )
