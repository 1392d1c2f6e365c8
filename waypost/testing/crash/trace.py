"""What workers saw, kept in a file so that it outlives them."""

import json
import os
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from waypost.runs.engine.faults import Point

FAULT, RETURNED, WROTE, SENT, REPLAYED = "fault", "returned", "wrote", "sent", "replayed"
IMPORTED = "imported"

Entry = dict[str, Any]


def write(descriptor: int, what: str, call: str, **facts: Any) -> None:
    os.write(descriptor, json.dumps({"what": what, "call": call, "at": time.monotonic(), **facts}).encode() + b"\n")


class Trace:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.calls: dict[str, list[Entry]] = defaultdict(list)
        self.fault: Entry | None = None
        self.libraries: list[str] = []
        self._offset = 0
        path.write_bytes(b"")

    def catch_up(self) -> None:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            whole = file.read().rpartition(b"\n")[0]
        self._offset += len(whole) + bool(whole)
        for entry in map(json.loads, whole.splitlines()):
            if entry["what"] == IMPORTED:
                self.libraries += entry["modules"]
                continue
            self.calls[entry["call"]].append(entry)
            if entry["what"] == FAULT:
                self.fault = entry

    def of(self, call: str, what: str) -> list[Entry]:
        return [entry for entry in self.calls.get(call, ()) if entry["what"] == what]

    def starts(self, call: str) -> int:
        return len(self.of(call, Point.IN_CALL))

    def returns(self, call: str) -> list[Entry]:
        return self.of(call, Point.AFTER_CALL)
