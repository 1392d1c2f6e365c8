"""Publishes the task that executes a run. It carries no state, and a lost one only delays a run until the next poll."""

import logging
import time
from collections.abc import Callable

from django.db import transaction

from waypost.runs import conf, context

PAUSE_AFTER_FAILURE_SECONDS = 5

logger = logging.getLogger(__name__)
_silent_until = 0.0
# In-process tests have no worker to wake.
muted = False
# In an executor: offers it the wake-up of a queue. One that it takes needs no message.
offer_here: Callable[[str], bool] | None = None


def queue_name(agent: str, version: int) -> str:
    return f"waypost.{agent}.{version}"


def is_silent() -> bool:
    return time.monotonic() < _silent_until


def publish_after_commit(agent: str, version: int) -> None:
    transaction.on_commit(lambda: publish(agent, version))


def publish(agent: str, version: int) -> None:
    global _silent_until
    if muted or (offer_here and offer_here(queue_name(agent, version))):
        return
    if not conf.redis_url() or is_silent():
        return
    # Most commands publish nothing, and start sooner without Celery.
    from waypost.runs.state import celery_app

    try:
        with context.unchecked():  # It is no write of the code that happens to be running.
            celery_app.send(queue_name(agent, version))
    except Exception as error:
        # Otherwise every caller would sit through the same timeout.
        _silent_until = time.monotonic() + PAUSE_AFTER_FAILURE_SECONDS
        logger.warning("Redis did not take a wake-up (%s). Workers will find the run by polling.", error)
