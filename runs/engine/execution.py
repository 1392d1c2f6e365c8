"""Takes a claimed run through one pass, and leaves it ended, parked or queued."""

import logging
from contextlib import suppress
from typing import Any

from waypost.runs.context import logged
from waypost.runs.declarations import registry
from waypost.runs.engine import crashes, faults, replay, resume
from waypost.runs.engine.interrupts import Halt, HandBack, Interrupt, JournalError, LeaseLost, Suspend
from waypost.runs.engine.replay import Ending
from waypost.runs.engine.session import Session
from waypost.runs.engine.watch import Activity, Host
from waypost.runs.errors import describe
from waypost.runs.models import Reason, Run
from waypost.runs.state import blobs, lifecycle, seam, waits

logger = logging.getLogger(__name__)


def execute(run: Run, host: Host) -> None:
    session = Session(run, registry.agent(run.agent, run.version), host)
    with host.thread(run):
        try:
            try:
                _advance(session)
            except (Suspend, Halt, HandBack):
                session.check_journal()
                faults.reach(faults.Point.BEFORE_PARKING, run.id, "")
                _park(session, handing_back=isinstance(session.interrupt, HandBack))
        except LeaseLost:
            logger.warning("Run %s went to another worker, so this one drops it.", run.short_id, extra=logged(run))
        except (JournalError, Exception) as error:
            _give_up(session, error)


def _advance(session: Session) -> None:
    ending = None
    if session.run.stop:
        resume.load(session)
        crashes.stop_loop_at_start(session)
    else:
        ending = replay.play(session)
    session.host.report(Activity())
    session.winding_down = True
    if ending is None or any(not record.finished for record in session.records.values()):
        seam.above.wind_down(session)
    session.journal.transaction(lambda: _end(session, ending), may_end_run=True)


def _end(session: Session, ending: Ending | None) -> None:
    run = lifecycle.lock(session.run.id)
    if run.stop != session.run.stop and run.stop != Run.Stop.DEADLINE:
        # Cancelled at the last moment. Whoever did it was told so, and may have asked for an undo.
        lifecycle.release(run, Run.Cause.WAIT, woken=True, **_totals(session))
    elif ending is None:
        lifecycle.end_stopped(run, **_totals(session))
    else:
        result = None if ending.result is None else blobs.pack(run.id, ending.result)
        lifecycle.end(run, ending.status, ending.reason, ending.detail, result=result, **_totals(session))


def _park(session: Session, *, handing_back: bool) -> None:
    def release() -> None:
        run = lifecycle.lock(session.run.id)
        newly_stopped = run.stop != session.run.stop
        if newly_stopped:
            lifecycle.withdraw(run)
        unbroken = handing_back and not run.woken and not session.stale_sources
        cause = Run.Cause.HANDBACK if unbroken else Run.Cause.WAIT
        lifecycle.release(run, cause, woken=run.woken or handing_back or newly_stopped, **_totals(session))

    session.journal.transaction(release)


def _totals(session: Session) -> dict[str, Any]:
    return {"resume_seconds": session.resume_seconds} | session.progress_fields()


def _give_up(session: Session, error: BaseException) -> None:
    """After a fault of the journal or of Waypost itself. If even this write fails, the lease runs out."""
    logger.error(
        "Run %s was interrupted: %s", session.run.short_id, describe(error), exc_info=error, extra=logged(session.run)
    )
    passing = isinstance(error, JournalError) and not error.lasting

    def release() -> None:
        run = lifecycle.lock(session.run.id)
        if not passing:
            detail = f"Waypost could not go on with it: {describe(error)}. An operator can resume it."
            waits.add(run.id, waits.halting_key(Reason.ERROR), Reason.ERROR, detail)
        lifecycle.release(run, Run.Cause.CRASH, woken=True)

    with suppress(Interrupt):
        session.journal.catch_up()
        session.journal.transaction(release)
