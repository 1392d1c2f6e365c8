"""All that the agents call, on loopback. It is slow, its search lags, and now and then it hangs up."""

import json
import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

SLOWEST_SECONDS = 0.3
SEARCH_LAG_SECONDS = 0.5
HANGS_UP = 0.03
# For the answer to a duplicate, so that a fault can come between the two.
DUPLICATE_SECONDS = 1.0
GATE_SECONDS = 3
WORDS = 20


@dataclass(eq=False)
class Held:
    """A request that has not been answered yet."""

    worker: int
    # Zero where the request does not say.
    pid: int
    kind: str
    what: str
    released: threading.Event = field(default_factory=threading.Event)


class Bill(NamedTuple):
    text: str
    input_tokens: int
    output_tokens: int


class Receiver(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, seed: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.seed = seed
        self.requests: Counter[str] = Counter()
        self.booked: Counter[str] = Counter()
        self.booked_at: dict[str, float] = {}
        self.senders: dict[str, set[int]] = defaultdict(set)
        self.hang_ups = 0
        self.held: list[Held] = []
        self.gates: set[str] = set()
        self.notes: dict[str, set[str]] = defaultdict(set)
        # By the first word of the prompt, which names the run: its bills, and its cap as each of them arrived.
        self.bills: dict[str, list[Bill]] = defaultdict(list)
        self.caps: dict[str, int] = {}
        self.caps_passed: list[str] = []
        self.lock = threading.Lock()

    @contextmanager
    def holding(self, request: Held) -> Iterator[None]:
        self.held.append(request)
        try:
            yield
        finally:
            self.held.remove(request)

    def take(self, request: dict[str, Any], pid: int) -> bool:
        """False to hang up with no answer. Only a keyed or a repeatable request is spared a second booking."""
        what, how = request["what"], request["how"]
        with self.lock:
            self.requests[what] += 1
            self.senders[what].add(pid)
            chance = random.Random(f"{self.seed} {what} {self.requests[what]}")
        time.sleep(chance.random() * SLOWEST_SECONDS / 2)
        with self.lock:
            if how == "repeatable":
                self.booked[what] = 1
            elif how != "keyed" or request["key"] not in self.booked_at:
                self.booked[what] += 1
            self.booked_at.setdefault(request["key"], time.monotonic())
        time.sleep(DUPLICATE_SECONDS if self.booked[what] > 1 else chance.random() * SLOWEST_SECONDS / 2)
        hangs_up = chance.random() < HANGS_UP
        with self.lock:
            self.hang_ups += hangs_up
        return not hangs_up

    def finds(self, key: str) -> bool:
        return key in self.booked_at and self.booked_at[key] + SEARCH_LAG_SECONDS < time.monotonic()

    def bill(self, prompt: str, most_tokens: int) -> Bill:
        """On arrival, whether or not the answer gets through. No two answers are alike."""
        name = prompt.split()[0]
        with self.lock:
            number = len(self.bills[name])
            text = f"{prompt}:" + "".join(f" {number}.{word}" for word in range(WORDS))
            self.bills[name].append(bill := Bill(text, 1 + number, most_tokens - number % 10))
            used = sum(one.input_tokens + one.output_tokens for one in self.bills[name])
            if used > self.caps.get(name, used):
                self.caps_passed.append(f"{name} was billed {used} tokens under a cap of {self.caps[name]}")
        return bill

    def handle_error(self, *_: Any) -> None:
        """Senders are killed in mid-request."""


class _Handler(BaseHTTPRequestHandler):
    """A path is /WORKER/KIND/WHAT."""

    server: Receiver

    def _request(self) -> Held:
        worker, kind, what = self.path[1:].split("/", 2)
        return Held(int(worker), int(self.headers.get("Pid", 0)), kind, what)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.holding(request := self._request()):
            if request.kind == "model":
                self._complete(body)
            elif self.server.take(body, request.pid):
                self._answer(body["what"])

    def do_GET(self) -> None:
        request, server = self._request(), self.server
        if request.kind == "search":
            return self._answer(server.finds(request.what))
        if request.kind == "note":
            place, _, what = request.what.rpartition("/")
            with server.lock:
                server.notes[place].add(what)
        elif request.kind == "workspace" or request.what in server.gates:
            with server.holding(request):
                request.released.wait(GATE_SECONDS if request.kind == "gate" else SLOWEST_SECONDS / 2)
        self._answer(request.what not in server.gates)

    def _complete(self, body: dict[str, Any]) -> None:
        bill = self.server.bill(
            body["messages"][-1]["content"], body.get("max_completion_tokens") or body["max_tokens"]
        )
        tokens = {"prompt_tokens": bill.input_tokens, "completion_tokens": bill.output_tokens}
        usage = tokens | {"total_tokens": sum(tokens.values())}
        head = {"id": "chaos", "object": "chat.completion", "created": 1, "model": body["model"]}
        if not body.get("stream"):
            time.sleep(SLOWEST_SECONDS / 2)
            choice = {"index": 0, "message": {"role": "assistant", "content": bill.text}, "finish_reason": "stop"}
            return self._answer(head | {"choices": [choice], "usage": usage})

        def send(**fields: Any) -> None:
            self.wfile.write(f"data: {json.dumps(head | {'object': 'chat.completion.chunk'} | fields)}\n\n".encode())

        self._begin("text/event-stream")
        for number, word in enumerate(bill.text.split()):
            send(choices=[{"index": 0, "delta": {"content": f" {word}" if number else word}, "finish_reason": None}])
            time.sleep(2 * SLOWEST_SECONDS / WORDS)
        send(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}], usage=usage)
        self.wfile.write(b"data: [DONE]\n\n")

    def _begin(self, content_type: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def _answer(self, value: Any) -> None:
        self._begin("application/json")
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_: Any) -> None:
        pass
