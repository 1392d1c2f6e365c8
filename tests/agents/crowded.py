"""Atomic tools that want every connection of a small pool, beside a branch that needs one for the journal."""

import threading
import time

from waypost import agent, each, step, tool

entered, journaling = threading.Semaphore(0), threading.Event()


@tool(atomic=True)
def write_slowly() -> str:
    entered.release()
    journaling.wait(60)
    time.sleep(0.5)  # For the other branch to take the journal's lock.
    return "written"


@step
def read() -> str:
    entered.acquire(timeout=60)
    entered.acquire(timeout=2)  # The second comes only if it may take the last connection.
    journaling.set()
    return "read"


@agent
def crowded() -> list[str]:
    return each([read, write_slowly, write_slowly], lambda call: call(), concurrency=3)
