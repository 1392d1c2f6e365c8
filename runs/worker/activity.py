"""Shared memory in which an executor's threads write what they are doing.

The supervisor reads it from outside the interpreter, so it stays true when a call hangs with the GIL held, and it is
still there after the process has died.
"""

import mmap
import os
import struct
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from uuid import UUID

from waypost.runs import limits
from waypost.runs.engine.watch import IN_WAYPOST, Activity

# When the executor's main thread last ran, how many rows were ever used, its process id, and when it was last watched.
HEADER = struct.Struct("dIId")
HEADER_BYTES = HEADER.size
# Run id, epoch (0 for a free row), the call's start and deadline, whether it writes, and the length of its key.
ROW = struct.Struct("16sqdd?H")
ROW_BYTES = 64 + limits.CALL_KEY_BYTES
# At a row's end, since other threads write it too: a later deadline that the call has earned by its progress.
EXTENSION = struct.Struct("d")
ROWS = 16384
SIZE = HEADER_BYTES + ROWS * ROW_BYTES


@dataclass(frozen=True)
class Entry:
    run_id: UUID
    epoch: int
    activity: Activity
    since: float

    @property
    def lease(self) -> tuple[UUID, int]:
        return self.run_id, self.epoch

    def overdue(self, now: float) -> bool:
        return 0 < self.activity.deadline < now


class ActivityTable:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, SIZE)
        self._lock = threading.Lock()
        self._free: list[int] = []
        self._used = 0

    @classmethod
    def create(cls) -> "ActivityTable":
        with tempfile.TemporaryFile() as file:
            file.truncate(SIZE)
            return cls(os.dup(file.fileno()))

    def close(self) -> None:
        self._memory.close()
        os.close(self.descriptor)

    def take_row(self) -> int:
        with self._lock:
            if self._free:
                return self._free.pop()
            if self._used == ROWS:
                raise RuntimeError(f"One worker can run {ROWS:,} branches at once. Lower some concurrency.")
            self._used += 1
            self._memory[8:12] = struct.pack("I", self._used)
            return self._used - 1

    def write(self, row: int, run_id: bytes, epoch: int, activity: Activity, since: float = 0) -> None:
        key = activity.key.encode()
        data = ROW.pack(run_id, epoch, since, activity.deadline, activity.writes, len(key)) + key
        start = HEADER_BYTES + row * ROW_BYTES
        self._memory[start : start + len(data)] = data

    def extend(self, row: int, deadline: float) -> None:
        end = HEADER_BYTES + (row + 1) * ROW_BYTES
        self._memory[end - EXTENSION.size : end] = EXTENSION.pack(deadline)

    def free_row(self, row: int) -> None:
        self.write(row, b"", 0, IN_WAYPOST)
        with self._lock:
            self._free.append(row)

    def pulse(self) -> None:
        self._memory[12:16] = struct.pack("I", os.getpid())
        self._memory[0:8] = struct.pack("d", time.monotonic())

    def pid(self) -> int:
        return HEADER.unpack_from(self._memory)[2]

    def last_pulse(self) -> float:
        return HEADER.unpack_from(self._memory)[0]

    def mark_watched(self) -> None:
        self._memory[16:24] = struct.pack("d", time.monotonic())

    def unwatched_for(self) -> float:
        return time.monotonic() - HEADER.unpack_from(self._memory)[3]

    def entries(self) -> Iterator[Entry]:
        for row in range(HEADER.unpack_from(self._memory)[1]):
            data = self._steady_copy(HEADER_BYTES + row * ROW_BYTES)
            run_id, epoch, since, deadline, writes, length = ROW.unpack_from(data)
            if epoch:
                deadline = deadline and max(deadline, *EXTENSION.unpack(data[-EXTENSION.size :]))
                key = data[ROW.size : ROW.size + length].decode(errors="replace")
                yield Entry(UUID(bytes=run_id), epoch, Activity(key, deadline, writes), since)

    def _steady_copy(self, start: int) -> bytes:
        """Reads until two copies agree, since the row's thread may be writing."""
        data = self._memory[start : start + ROW_BYTES]
        while (again := self._memory[start : start + ROW_BYTES]) != data:
            data = again
        return data
