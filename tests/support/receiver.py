"""The far side of the network: a loopback payment service that books what arrives and misbehaves on request."""

import json
import threading
import urllib.error
import urllib.request
from collections import Counter, deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from waypost import ABSENT, DoNotRetry, Retry, idempotency_key

# With no proxy, and without the certificates that `build_opener` would load in every worker.
_opener = urllib.request.OpenerDirector()
for _handler in (urllib.request.HTTPHandler, urllib.request.HTTPDefaultErrorHandler, urllib.request.HTTPErrorProcessor):
    _opener.add_handler(_handler())


class Receiver(ThreadingHTTPServer):
    """`script` holds what to do with the next requests: "drop" (book, then hang up), "lose" (hang up), a status to
    answer with, or an Event to wait for before booking. With `honours_keys`, a known key is not booked again."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = deque()
        self.honours_keys = False
        self.search_lags = False
        self.requests = []
        self.bookings = []
        self.searches = 0
        self.lock = threading.Lock()

    @property
    def booked(self):
        return Counter(booking["what"] for booking in self.bookings)

    def book(self, request):
        with self.lock:
            known = [one for one in self.bookings if self.honours_keys and one["key"] == request["key"]]
            if not known:
                self.bookings.append({**request, "id": f"booking-{len(self.bookings) + 1}"})
            return (known or self.bookings)[-1]["id"]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(request)
            order = server.script.popleft() if server.script else None
        if isinstance(order, threading.Event):
            order.wait(120)
        if isinstance(order, int):
            self.answer(order, None)
        elif order != "lose":
            booking = server.book(request)
            if order != "drop":
                self.answer(200, booking)

    def do_GET(self):
        self.server.searches += 1
        found = [one["id"] for one in self.server.bookings if one["key"] == self.path[1:]]
        self.answer(200, found[0] if found and not self.server.search_lags else None)

    def answer(self, status, value):
        with suppress(OSError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_):
        pass


def post(url, what):
    """A tool's body."""
    try:
        with _opener.open(url, json.dumps({"key": idempotency_key(), "what": what}).encode(), timeout=120) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        if error.code == 429:
            raise Retry("too many requests", after=0.1) from None
        raise DoNotRetry("refused") if error.code == 400 else error from None


def search(call):
    """A look-up for a tool with a `url` parameter."""
    with _opener.open(f"{call.arguments['url']}/{call.key}", timeout=60) as response:
        return json.load(response) or ABSENT
