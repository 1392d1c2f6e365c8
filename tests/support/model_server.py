"""A strict loopback model server. It speaks OpenAI's Chat Completions and Responses, and Anthropic's Messages.

    model_server.add_model()                    # the row `default`, pointed here
    model_server.script += ["Hello", {"total": 3}, calls(("refund", {"amount": 5})), Answer("cut", finish="length")]
    model_server.respond = lambda request: ...  # for when the script is empty

An answer is text, a dict (typed output, in whichever way it was asked for), an Answer, a Failure, Raw, HANG_UP, or
a function of the request that gives one of these. A malformed history gets a 400, and fails the test at its end.
"""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import model_protocols
from tests.support.loopback import in_background
from tests.support.model_protocols import DONE, Malformed, Request

__all__ = ["HANG_UP", "Answer", "Failure", "ModelServer", "Raw", "Request", "calls"]

HANG_UP = object()


@dataclass
class Answer:
    text: str = ""
    # Of (name, arguments). Arguments given as text are sent as they are, valid or not.
    calls: tuple = ()
    finish: str = "stop"
    thinking: str = ""
    # (input, output) tokens. None counts a token for four characters, and False leaves usage out.
    usage: tuple | bool | None = None
    # Other fields of the response's body.
    fields: dict = field(default_factory=dict)
    # If it is streamed: given its events, yields those to send, and so can pause or break off.
    pace: object = iter


def calls(*requested, text=""):
    return Answer(text, requested)


@dataclass
class Failure:
    status: int
    message: str = "It failed."
    type: str = "api_error"
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


class ModelServer(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = deque()
        self.respond = None
        # A longer request is refused as each provider refuses it.
        self.context_size = None
        self.requests = []
        self.malformed = []
        self.under_way = self.most_at_once = 0
        self.lock = threading.Lock()

    def __enter__(self):
        self._serving = in_background(self)
        return self._serving.__enter__()

    def __exit__(self, *failure):
        self._serving.__exit__(*failure)

    def base_url(self, provider="openai"):
        return self.url if provider == "anthropic" else f"{self.url}/v1"

    def add_model(self, name="default", provider="openai", **fields):
        """Free unless given prices."""
        from waypost.tools.models import LanguageModel

        usual = {"model_id": f"{name}-model", "input_price": 0, "output_price": 0, "context_size": 100_000}
        fields = usual | {"provider": provider, "base_url": self.base_url(provider)} | fields
        return LanguageModel.objects.update_or_create(name=name, defaults=fields)[0]

    def answer_to(self, request):
        with self.lock:
            self.requests.append(request)
            request.number = len(self.requests)
            if self.context_size and request.tokens > self.context_size:
                if request.protocol == "anthropic":
                    message = f"prompt is too long: {request.tokens} tokens > {self.context_size} maximum"
                    return Failure(400, message, "invalid_request_error")
                return Failure(400, "The input is too long.", "invalid_request_error", "context_length_exceeded")
            answer = self.script.popleft() if self.script else self.respond
        if answer is None:
            raise Malformed(f"request {request.number} has no scripted answer: {request.last[:200]!r}")
        answer = answer(request) if callable(answer) else answer
        if isinstance(answer, dict):
            tool = request.output_tool
            return calls((tool, answer)) if tool else Answer(json.dumps(answer))
        return Answer(answer) if isinstance(answer, str) else answer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.under_way += 1
            server.most_at_once = max(server.most_at_once, server.under_way)
        try:
            request = model_protocols.read(self.path, body, self.headers)
            answer = server.answer_to(request)
        except Exception as error:
            server.malformed.append(f"{type(error).__name__}: {error}")
            answer = Failure(400, str(error), "invalid_request_error")
        finally:
            with server.lock:
                server.under_way -= 1
        if isinstance(answer, Failure):
            error = {"type": answer.type, "message": answer.message, "code": answer.code}
            self.send(answer.status, {"type": "error", "error": error}, answer.headers)
        elif isinstance(answer, Raw):
            self.send(answer.status, answer.body, answer.headers)
        elif answer is not HANG_UP and body.get("stream"):
            self.stream(answer.pace(model_protocols.as_events(request, model_protocols.write(request, answer))))
        elif answer is not HANG_UP:
            self.send(200, model_protocols.write(request, answer), {})

    def send(self, status, body, headers):
        data = json.dumps(body).encode()
        with suppress(OSError):
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    def stream(self, events):
        with suppress(OSError):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {event if event == DONE else json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def model_server():
    with ModelServer() as server:
        yield server
    assert server.malformed == []
