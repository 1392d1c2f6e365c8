"""Waypost's Celery app. It shares no broker, task or setting with an app of the host project."""

import threading
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from celery.app.registry import TaskRegistry

from waypost.runs import conf

TASK = "waypost.execute_run"
# The messages are all alike, so a queue that is this long already wakes every worker that it can.
LONGEST_QUEUE = 200
# A frozen Redis must not hold up a submit or a decision.
TIMEOUT_SECONDS = 0.5
PUBLISHER_OPTIONS = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS, "max_retries": 0}
SETTINGS = {
    "accept_content": ["json"],
    "task_ignore_result": True,
    "task_publish_retry": False,
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    # A lost message is harmless, so Redis need not keep one until it is acknowledged.
    "broker_transport_options": {
        "ack_emulation": False,
        "health_check_interval": 10,
        "socket_connect_timeout": 5,
        "socket_keepalive": True,
    },
    "worker_enable_remote_control": False,
    # The thread pool holds the consumer back. A prefetch limit would wait for acknowledgements, which come late.
    "worker_prefetch_multiplier": 0,
}


def broker_url() -> str:
    """With TLS, kombu checks neither the certificate nor its host name unless the address says so."""
    address = urlsplit(conf.redis_url())
    if address.scheme != "rediss":
        return conf.redis_url()
    options = dict(parse_qsl(address.query))
    if options.get("ssl_cert_reqs", "").lower() in ("none", "cert_none"):
        options["ssl_cert_reqs"] = "none"
    else:
        options = {"ssl_check_hostname": "true"} | options | {"ssl_cert_reqs": "required"}
    return address._replace(query=urlencode(options)).geturl()


class _OwnTasks(TaskRegistry):
    def __setitem__(self, name: str, task: Any) -> None:
        # Celery offers every app all the shared tasks of the process.
        if name == TASK:
            super().__setitem__(name, task)


class _App(Celery):
    """Celery prefers the CELERY_ variables of the environment to an app's settings, and those are the host's."""

    backend_cls = "disabled"

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(broker_url(), **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(broker_url(), **options)


app = _App("waypost", set_as_current=False, fixups=[], loader="app", config_source=SETTINGS, tasks=_OwnTasks())

_lock = threading.Lock()
_connections: dict[str, Any] = {}


def send(queue: str) -> None:
    """Publishes the task, unless that queue is full."""
    if not _lock.acquire(timeout=2 * TIMEOUT_SECONDS):
        raise TimeoutError("another thread is waiting for Redis")
    try:
        # A connection that fails is not put back.
        url = conf.redis_url()
        connection = _connections.pop(url, None) or app.connection_for_write(transport_options=PUBLISHER_OPTIONS)
        with connection.default_channel.conn_or_acquire() as redis:
            has_room = redis.llen(queue) < LONGEST_QUEUE
        if has_room:
            app.send_task(TASK, queue=queue, connection=connection, declare=[], ignore_result=True, add_to_parent=False)
        _connections[url] = connection
    finally:
        _lock.release()
