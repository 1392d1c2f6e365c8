"""A loopback service that books what arrives. It is slow, its search lags, and now and then it hangs up."""

import json
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

SLOWEST_SECONDS = 0.3
SEARCH_LAG_SECONDS = 0.5
HANGS_UP = 0.03


class Receiver(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, seed: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seed = seed
        self.requests: Counter[str] = Counter()
        self.booked: Counter[str] = Counter()
        self.booked_at: dict[str, float] = {}
        self.hang_ups = 0
        # The process behind each request that has not been answered yet.
        self.senders: list[int] = []
        self.lock = threading.Lock()

    def take(self, request: dict[str, Any]) -> bool:
        """False to hang up with no answer. Only a keyed or a repeatable request is spared a second booking."""
        what, how = request["what"], request["how"]
        with self.lock:
            self.requests[what] += 1
            self.senders.append(request["pid"])
            chance = random.Random(f"{self.seed} {what} {self.requests[what]}")
        time.sleep(chance.random() * SLOWEST_SECONDS / 2)
        with self.lock:
            if how == "repeatable":
                self.booked[what] = 1
            elif how != "keyed" or request["key"] not in self.booked_at:
                self.booked[what] += 1
            self.booked_at.setdefault(request["key"], time.monotonic())
        time.sleep(chance.random() * SLOWEST_SECONDS / 2)
        hangs_up = chance.random() < HANGS_UP
        with self.lock:
            self.senders.remove(request["pid"])
            self.hang_ups += hangs_up
        return not hangs_up

    def finds(self, key: str) -> bool:
        return key in self.booked_at and self.booked_at[key] + SEARCH_LAG_SECONDS < time.monotonic()

    def handle_error(self, *_: Any) -> None:
        """Senders are killed in mid-request."""


class _Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.take(request):
            self._answer(request["what"])

    def do_GET(self) -> None:
        self._answer(self.server.finds(self.path[1:]))

    def _answer(self, value: Any) -> None:
        with suppress(OSError):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_: Any) -> None:
        pass
