"""Puts a nudge on Celery's queue in Redis, in one round trip and without Celery.

Importing Celery and its Redis client would double the start-up time of a command. This covers a plain `redis://`
address; one with TLS or options is left to Celery.
"""

import base64
import json
import socket
import threading
import uuid
from urllib.parse import unquote, urlsplit

TASK = "waypost.nudge"
# Nudges are all alike, so a queue that is this long already wakes every worker that it can.
LONGEST_QUEUE = 200
# A frozen Redis must not hold up a submit or a decision.
TIMEOUT_SECONDS = 0.5
NO_ARGUMENTS = base64.b64encode(b"[[], {}, {}]").decode()

Command = tuple[object, ...]

_lock = threading.Lock()
_links: dict[str, socket.socket] = {}


def publish(url: str, queue: str) -> None:
    if not url:
        raise ConnectionError("no Redis is set up")
    if not _lock.acquire(timeout=2 * TIMEOUT_SECONDS):
        raise TimeoutError("another thread is waiting for Redis")
    try:
        if url.startswith("redis://") and "?" not in url:
            _push(url, [("LPUSH", queue, _message(queue)), ("LTRIM", queue, 0, LONGEST_QUEUE - 1)])
        else:
            from waypost.config.celery import publish_nudge

            publish_nudge(queue)
    finally:
        _lock.release()


def _message(queue: str) -> str:
    """Version 2 of Celery's task protocol, in the envelope of its Redis transport."""
    name = str(uuid.uuid4())
    delivery = {"delivery_tag": name, "delivery_info": {"exchange": "", "routing_key": queue}}
    return json.dumps(
        {
            "body": NO_ARGUMENTS,
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": {"lang": "py", "task": TASK, "id": name},
            "properties": {"body_encoding": "base64", **delivery},
        }
    )


def _push(url: str, commands: list[Command]) -> None:
    if link := _links.pop(url, None):
        try:
            _exchange(link, commands)
        except ConnectionError:
            link = None  # Redis has restarted, or has dropped an idle connection.
    if link is None:
        address = urlsplit(url)
        link = socket.create_connection((address.hostname or "localhost", address.port or 6379), TIMEOUT_SECONDS)
        login = [unquote(part) for part in (address.username, address.password) if part]
        greeting: list[Command] = [("AUTH", *login)] if address.password else []
        if database := address.path.strip("/").lstrip("0"):
            greeting.append(("SELECT", database))
        _exchange(link, greeting)
        _exchange(link, commands)
    _links[url] = link


def _exchange(link: socket.socket, commands: list[Command]) -> None:
    """For commands whose answer is one line. After any failure the connection is closed."""
    try:
        link.sendall(b"".join(map(_encoded, commands)))
        answers = b""
        while answers.count(b"\r\n") < len(commands):
            if not (more := link.recv(4096)):
                raise ConnectionError("Redis closed the connection")
            answers += more
        if refusals := [line for line in answers.splitlines() if line.startswith(b"-")]:
            raise ConnectionError(refusals[0][1:].decode(errors="replace"))
    except BaseException:
        link.close()
        raise


def _encoded(command: Command) -> bytes:
    words = [str(word).encode() for word in command]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
