"""What agents spend their time on: model calls, turns of a tool loop, children and sleeps."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module
from unittest.mock import patch

from benchmarks.sizes import Figures, Sizes, new_tag
from benchmarks.systems import System, milliseconds_each, wait_until

CALLS_PER_RUN = 3
ASKERS = "benchmarks.programs.askers"
DUE = """SELECT 1 FROM waypost_wait JOIN waypost_run AS run ON run.id = run_id
WHERE closed_at IS NULL AND due_at < now() AND status = 'waiting'"""


def generate(system: System, sizes: Sizes) -> Figures:
    return {"generate": milliseconds_each(system, "asks", sizes.calls)}


def turn(system: System, sizes: Sizes) -> Figures:
    return {"turn": milliseconds_each(system, "turns", sizes.turns)}


def child(system: System, sizes: Sizes) -> Figures:
    system.analyse()
    return {"child": milliseconds_each(system, "children", sizes.children)}


def sharing(system: System, sizes: Sizes) -> Figures:
    """A daily cap is an agent's, so runs that share nothing each have an agent and a provider of their own."""
    import_module(ASKERS)
    for number in range(sizes.runs):
        system.add_model(f"instant_{number}")

    def calls_per_second(askers: int, runs: int = sizes.runs) -> float:
        tags, started = [new_tag() for _ in range(runs)], time.monotonic()
        for number, tag in enumerate(tags):
            own = number % askers
            system.submit(f"asker_{own}", tag, count=CALLS_PER_RUN, model=f"instant_{own}")
        for tag in tags:
            system.site.marks.take(tag, "end")
            system.site.marks.take(tag, "start")
        wait_until(system.is_idle)
        return CALLS_PER_RUN * runs / (time.monotonic() - started)

    # Only this worker serves them all, since a claim looks at the queue of every agent that is served.
    system.worker.stop()
    with patch.dict(os.environ, WAYPOST_AGENTS=ASKERS):
        system.start_worker("waypost", "worker")
    calls_per_second(1, runs=1)
    askers = {"shared": 1, "unshared": sizes.runs}
    figures = {name: calls_per_second(askers[name]) for name in random.sample(list(askers), 2)}
    system.worker.stop()
    system.start_worker("waypost", "worker")
    return figures


def _growth(system: System, program: str, count: int) -> tuple[float, float]:
    """Time and storage of one among that many, against one among a tenth. Two short runs cancel a steady drift."""
    milliseconds_each(system, program, 1)

    def costs(count: int) -> tuple[float, float]:
        system.analyse()
        stored = system.stored_bytes()
        milliseconds = milliseconds_each(system, program, count)
        wait_until(system.is_idle)
        return milliseconds, (system.stored_bytes() - stored) / count

    before, long, after = map(costs, (count // 10, count, count // 10))
    return 2 * long[0] / (before[0] + after[0]), 2 * long[1] / max(before[1] + after[1], 1)


def many_turns(system: System, sizes: Sizes) -> Figures:
    return dict(zip(("turns_time", "turns_storage"), _growth(system, "turns", sizes.many_turns), strict=True))


def many_children(system: System, sizes: Sizes) -> Figures:
    return {"children_time": _growth(system, "children", sizes.many_children)[0]}


def many_sleeps(system: System, sizes: Sizes) -> Figures:
    """Each sleep parks the run. It is swept from here at once, or the time would be that between two sweeps."""
    from django.db import connection

    from waypost.runs.worker import sweeper

    done = threading.Event()

    def sweep() -> None:
        with system.site.postgres.connect(system.name) as watching, closing(connection):
            while not done.wait(0.001):
                if watching.execute(DUE).rowcount:
                    sweeper.fire_due_waits()

    with ThreadPoolExecutor() as threads:
        sweeping = threads.submit(sweep)
        try:
            return {f"{one}_time": _growth(system, one, sizes.many_sleeps)[0] for one in ("looped_sleeps", "sleeps")}
        finally:
            done.set()
            sweeping.result()
