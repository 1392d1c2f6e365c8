"""Live output, from a model on loopback through a worker and `waypost web` to a reader."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection, HTTPResponse
from statistics import median, quantiles

from benchmarks.sizes import Figures, Sizes, new_tag
from benchmarks.systems import System, wait_until
from waypost.examples.scripted_model import Completions, serving

TOKEN_SECONDS = 0.02
CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'web'"


class ClockModel(Completions):
    """Each of its tokens is the time at which it was sent. The monotonic clock is the same in every process."""

    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for _ in range(int(request["messages"][-1]["content"])):
            time.sleep(TOKEN_SECONDS)
            self._send({"content": f"{time.monotonic()} "}, None)
        self._send({}, "stop")

    def _send(self, delta: dict[str, str], finish: str | None) -> None:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        chunk = {"id": "clock", "object": "chat.completion.chunk", "created": 1, "model": "clock", "choices": [choice]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


class Web:
    def __init__(self, port: int) -> None:
        from django.contrib.auth.models import User
        from django.test import Client

        from waypost.api import tokens

        client, user = Client(), User.objects.get(username="reviewer")
        client.force_login(user)
        self._port = port
        self._headers = {
            "Cookie": f"waypost_session={client.session.session_key}",
            "Authorization": f"Bearer {tokens.add(user, new_tag())[1]}",
        }

    @contextmanager
    def get(self, path: str) -> Iterator[HTTPResponse]:
        link = HTTPConnection("127.0.0.1", self._port, timeout=120)
        try:
            link.request("GET", path, headers=self._headers)
            with link.getresponse() as response:
                if response.status != 200:
                    raise RuntimeError(f"{path} answered {response.status}.")
                yield response
        finally:
            link.close()

    def inbox_milliseconds(self, count: int) -> float:
        samples = []
        for _ in range(count):
            started = time.perf_counter()
            with self.get("/inbox/") as page:
                page.read()
            samples.append(1000 * (time.perf_counter() - started))
        return median(samples)


@contextmanager
def _web(system: System) -> Iterator[Web]:
    command = [sys.executable, "-m", "waypost", "web", "--port=0"]
    with subprocess.Popen(command, env=os.environ | {"PGAPPNAME": "web"}, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield Web(int(process.stdout.readline().rpartition(":")[2].strip("/\n")))
        finally:
            process.terminate()


def streams(system: System, sizes: Sizes) -> Figures:
    """First each open stream is that of another waiting run. Then all of them follow one answer."""
    import waypost
    from waypost.tools.models import LanguageModel

    def speaker() -> str:
        return waypost.submit("speaks", {"tokens": sizes.tokens}).id

    def follow(runs: list[str]) -> None:
        for run in runs:
            opened.enter_context(web.get(f"/api/v1/runs/{run}/stream"))

    with serving(ClockModel) as url, _web(system) as web, ExitStack() as opened:
        fields = {"provider": "openai", "model_id": "clock", "base_url": url, "input_price": 0, "output_price": 0}
        LanguageModel.objects.update_or_create(name="clock", defaults=fields)
        timed, followed, *waiting = (speaker() for _ in range(2 + sizes.runs))
        wait_until(system.is_idle)
        pages = 5 * sizes.crowd_rounds
        web.inbox_milliseconds(pages)
        figures = {"idle": web.inbox_milliseconds(pages)}
        follow(waiting)
        figures |= {"open": web.inbox_milliseconds(pages), "connections": system.ask(CONNECTIONS)}
        with web.get(f"/api/v1/runs/{timed}/stream") as events:
            waypost.signal(timed, "go")
            delays = list(_delays(events))
        if len(delays) != sizes.tokens:
            raise RuntimeError(f"{len(delays)} of {sizes.tokens} tokens arrived.")
        opened.close()
        follow([followed] * sizes.runs)
        with web.get(f"/api/v1/runs/{followed}/stream") as events:
            waypost.signal(followed, "go")
            next(_delays(events))
            figures["busy"] = web.inbox_milliseconds(pages)
        wait_until(system.is_idle)
    figures |= {"token": median(delays), "token_slow": quantiles(delays, n=100, method="inclusive")[-1]}
    return {f"stream_{name}": figure for name, figure in figures.items()}


def _delays(events: HTTPResponse) -> Iterator[float]:
    for line in events:
        if line.startswith(b"data: ") and (entry := json.loads(line[6:]))["kind"] == "text":
            yield from (1000 * (time.monotonic() - float(sent)) for sent in entry["data"].split())
