"""A loopback HTTP server that records what arrives and answers as a test tells it to."""

import json
import threading
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.loopback import in_background
from tests.support.receiver import Receiver


@dataclass
class Seen:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class WebServer(ThreadingHTTPServer):
    """`script` holds the next answers: a status, (status, headers), (status, headers, JSON), "drop" to hang up,
    "hang" to wait until `release` is set, or a function of the request that gives one of these. Then comes 200."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = deque()
        self.seen = []
        self.release = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        seen = Seen(self.command, self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0)))
        order = self.server.script.popleft() if self.server.script else 200
        self.server.seen.append(seen)
        order = order(seen) if callable(order) else order
        if order == "hang":
            self.server.release.wait(120)
        if isinstance(order, str):
            return
        given = (order,) if isinstance(order, int) else order
        status, headers, value = given + (200, {}, {"id": "made"})[len(given) :]
        body = json.dumps(value).encode()
        with suppress(OSError):
            self.send_response(status)
            for name, text in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, text)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def web_servers():
    """Starts another at each call."""
    with ExitStack() as stack:

        def start():
            server = stack.enter_context(in_background(WebServer()))
            stack.callback(server.release.set)
            return server

        yield start


@pytest.fixture
def web(web_servers):
    return web_servers()


@pytest.fixture
def closed_port():
    """A port that is ours for the test, and on which nothing listens."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        server.socket.bind(("127.0.0.1", 0))
        yield server.socket.getsockname()[1]


@pytest.fixture
def receiver():
    """Here, since workers import its own module, and would then import pytest too."""
    with in_background(Receiver()) as server:
        yield server
