"""Stops a run that keeps killing its worker."""

from typing import NoReturn

from django.db.models import Max

from waypost.runs.engine.session import Session
from waypost.runs.models import Reason, RetryPolicy
from waypost.runs.state import policies


def stop_loop_at_start(session: Session) -> None:
    """A crash in the agent's own code never reaches a call, so past every policy's count none of it is run."""
    if session.run.crashes:
        most = session.journal.read(lambda: RetryPolicy.objects.aggregate(most=Max("max_crashes"))["most"])
        if session.run.crashes >= (most or RetryPolicy().max_crashes):
            _block(session, session.run.crashed_in)


def stop_loop_at_call(session: Session, key: str, retry: str | None) -> None:
    """With no progress since the crashes, the first unfinished call is the one that they happened in."""
    if session.run.crashes and not session.made_progress:
        policy = session.journal.read(lambda: policies.retry_or_built_in(retry))
        if session.run.crashes >= policy.max_crashes:
            _block(session, session.run.crashed_in or key)


def _block(session: Session, key: str) -> NoReturn:
    session.halt(
        Reason.CRASH_LOOP,
        f"Its worker died {session.run.crashes} times in a row{f' in {key}' if key else ''} with no step finished. "
        "A developer should find the cause; then an operator can resume.",
    )
