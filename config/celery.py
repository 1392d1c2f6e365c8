"""The Celery app. Its one task is a nudge that tells a worker to look for a run in PostgreSQL."""

import os
from collections.abc import Callable
from typing import Any

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "waypost.config.settings")

from celery import Celery
from django.conf import settings

from waypost.runs.state.nudges import LONGEST_QUEUE, TASK, TIMEOUT_SECONDS

PUBLISHER_OPTIONS = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS, "max_retries": 0}
# A lost nudge is harmless, so Redis need not keep one until it is acknowledged.
WORKER_OPTIONS = {
    "socket_connect_timeout": 5,
    "socket_keepalive": True,
    "health_check_interval": 10,
    "ack_emulation": False,
}

app = Celery("waypost", set_as_current=False, fixups=[])
app.conf.update(
    broker_url=settings.REDIS_URL,
    accept_content=["json"],
    task_ignore_result=True,
    task_publish_retry=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_transport_options=WORKER_OPTIONS,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_prefetch_multiplier=1,
)

# Filled by the executor in whose process the Celery worker runs.
listeners: list[Callable[[], object]] = []

_connection: Any = None


@app.task(name=TASK)
def nudge() -> None:
    for listener in listeners:
        listener()


def publish_nudge(queue: str) -> None:
    """For `runs.nudges`, which lets one thread in at a time."""
    global _connection
    try:
        if _connection is None:
            _connection = app.connection_for_write(settings.REDIS_URL, transport_options=PUBLISHER_OPTIONS)
        if _connection.default_channel.client.llen(queue) < LONGEST_QUEUE:
            nudge.apply_async(queue=queue, connection=_connection)
    except Exception:
        _connection = None
        raise
