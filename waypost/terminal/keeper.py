"""Renews a terminal's leases from a process of its own, since a debugger or Ctrl-Z may stop all of its threads.

It is run as a script, and starts quickly because it needs no Django.
"""

import json
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import psycopg

RUNS = "SELECT id FROM waypost_run WHERE status = 'running' AND owner = %(owner)s"
RENEWALS = (
    "UPDATE waypost_terminal SET expires_at = statement_timestamp() + %(lease)s WHERE owner = %(owner)s",
    f"""UPDATE waypost_run SET lease_until = statement_timestamp() + %(lease)s
        WHERE id IN ({RUNS} FOR NO KEY UPDATE SKIP LOCKED)""",
    # No timeout ends a write here, so the time at which it can no longer land moves on with the clock.
    f"""UPDATE waypost_effect SET quiet_at = quiet_at + %(passed)s WHERE id IN (
        SELECT id FROM waypost_effect WHERE status = 'sending' AND run_id IN ({RUNS}) FOR NO KEY UPDATE SKIP LOCKED)""",
)


@contextmanager
def keeping(owner: str, database: dict[str, Any], lease: float, heartbeat: float) -> Iterator[int]:
    """Yields the keeper's process id. It ends when this block or this process does."""
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-P", __file__], start_new_session=True, **pipes)
    assert process.stdin and process.stdout
    plain = {name: value for name, value in database.items() if isinstance(value, str | int)}
    with process.stdin, process.stdout:
        print(json.dumps([owner, plain, lease, heartbeat]), file=process.stdin, flush=True)
        process.stdout.readline()
        yield process.pid
    with suppress(subprocess.TimeoutExpired):
        process.wait(heartbeat)


def _keep(owner: str, database: dict[str, Any], lease: float, heartbeat: float) -> None:
    link, renewed, is_over = None, time.monotonic(), False
    print("ready", flush=True)
    while not is_over:
        is_over = bool(select.select([sys.stdin], [], [], heartbeat)[0])
        now = time.monotonic()
        values = {"owner": owner, "lease": timedelta(seconds=0 if is_over else lease)}
        try:
            link = link if link and not link.closed else psycopg.connect(**database, autocommit=True)
            for statement in RENEWALS:
                link.execute(statement, values | {"passed": timedelta(seconds=now - renewed)}, prepare=False)
        except psycopg.Error:  # The terminal tells of the database's troubles itself.
            continue
        renewed = now


if __name__ == "__main__":
    _keep(*json.loads(sys.stdin.readline()))
