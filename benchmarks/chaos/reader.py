"""Follows one run's stream over HTTP as a browser would, and hangs up every few events."""

import json
import random
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any

from waypost.local.home import LOOPBACK


class Reader(threading.Thread):
    def __init__(self, port: int, token: str, run_id: str) -> None:
        super().__init__(daemon=True)
        self.entries: list[dict[str, Any]] = []
        self.connections = 0
        self._port, self._token, self._run_id = port, token, run_id

    def run(self) -> None:
        chance = random.Random(self._run_id)
        while not self.entries or self.entries[-1]["kind"] != "end":
            with suppress(OSError, HTTPException):
                self._read(chance.randint(1, 40))
            time.sleep(0.5)

    def _read(self, most: int) -> None:
        last = self.entries[-1]["id"] if self.entries else 0
        headers = {"Authorization": f"Bearer {self._token}", "Last-Event-ID": str(last)}
        with closing(HTTPConnection(LOOPBACK, self._port, timeout=60)) as link:
            link.request("GET", f"/api/v1/runs/{self._run_id}/stream", headers=headers)
            with link.getresponse() as response:
                self.connections += response.status == 200
                for line in response:
                    if line.startswith(b"data: ") and line.endswith(b"\n"):
                        self.entries.append(json.loads(line[6:]))
                        if not (most := most - 1):
                            return

    def shown(self) -> tuple[list[str], list[str]]:
        """The texts that are final, and the emitted values."""
        texts: dict[str, str] = {}
        final, values = set(), []
        for entry in self.entries:
            match entry["kind"]:
                case "text":
                    texts[entry["step"]] = texts.get(entry["step"], "") + entry["data"]
                case "reset":
                    texts.pop(entry["step"], None)
                case "done":
                    final.add(entry["step"])
                case "data":
                    values.append(entry["data"])
        return [text if step in final else f"{text} (never done)" for step, text in texts.items()], values
