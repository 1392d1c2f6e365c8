"""The Celery app. Its one task is a nudge that tells a worker to look for a run in PostgreSQL."""

import os
import threading
from collections.abc import Callable
from typing import Any

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")

from celery import Celery
from django.conf import settings

# Nudges are all alike, so a queue that is this long already wakes every worker that it can.
LONGEST_QUEUE = 200
# A frozen Redis must not hold up a submit or a decision.
PUBLISHER_OPTIONS = {"socket_timeout": 0.5, "socket_connect_timeout": 0.5, "max_retries": 0}

app = Celery("waypost", set_as_current=False, fixups=[])
app.conf.update(
    broker_url=settings.REDIS_URL,
    accept_content=["json"],
    task_ignore_result=True,
    task_publish_retry=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_transport_options={"socket_connect_timeout": 5, "socket_keepalive": True, "health_check_interval": 10},
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_prefetch_multiplier=1,
)

# Filled by the executor in whose process the Celery worker runs.
listeners: list[Callable[[], object]] = []

_publishing = threading.Lock()
_connection: Any = None


@app.task(name="waypost.nudge")
def nudge() -> None:
    for listener in listeners:
        listener()


def publish_nudge(queue: str) -> None:
    global _connection
    if not settings.REDIS_URL:
        raise ConnectionError("no Redis is set up")
    if not _publishing.acquire(timeout=1):
        raise TimeoutError("another thread is waiting for Redis")
    try:
        if _connection is None:
            _connection = app.connection_for_write(settings.REDIS_URL, transport_options=PUBLISHER_OPTIONS)
        if _connection.default_channel.client.llen(queue) < LONGEST_QUEUE:
            nudge.apply_async(queue=queue, connection=_connection)
    except Exception:
        _connection = None
        raise
    finally:
        _publishing.release()
