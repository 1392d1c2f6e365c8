"""Workloads for Waypost alone, at sizes that the peers are not asked to bear."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any

from benchmarks.sizes import Figures, Sizes, new_tag
from benchmarks.systems import System, wait_until
from waypost.examples.scripted_model import Completions, serving

DECISIONS = 5
RUN_LENGTH = """
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY extract(epoch FROM ended_at - event.at))
FROM waypost_run AS run JOIN waypost_event AS event ON run_id = run.id AND data ->> 'status' = 'running'
WHERE tenant = 'busy' AND status = 'succeeded'
"""


def crowd(system: System, sizes: Sizes) -> Figures:
    """A small and a large database take turns. No worker runs on them."""
    from benchmarks import crowd
    from waypost.runs.database import sql

    databases = dict(zip(("small", "large"), sizes.crowds, strict=True))
    work, samples = {}, dict[str, list[float]]()
    for name, waiting in databases.items():
        system.migrate(name)
        with _using(name):
            # Checking the foreign keys of the copies would take longer than making them.
            sql.rows("SET session_replication_role = replica")
            crowd.gather(waiting)
            sql.rows("VACUUM")
            work[name] = crowd.work()
    for _ in range(sizes.crowd_rounds):
        for name in databases:
            with _using(name):
                for task, do in work[name].items():
                    # The first few warm the new connection and prepare its statements.
                    for _ in range(4):
                        started = time.perf_counter()
                        do()
                    samples.setdefault(f"{task}_{name}", []).append(1000 * (time.perf_counter() - started))
    return {figure: median(values) for figure, values in samples.items()}


def search(system: System, sizes: Sizes) -> Figures:
    """Whole pages of the inbox, on a database of its own."""
    from benchmarks import crowd, searching
    from waypost.runs.database import sql

    system.migrate("searched")
    with _using("searched"):
        searching.gather(sizes.waiting)
        sql.rows("VACUUM")
        pages = searching.pages()
        work, samples = crowd.work(pages), dict[str, list[float]]()
        if (empty := [name for name in pages if "data-row" not in str(work[name]())]) != ["search_nothing"]:
            raise RuntimeError(f"Only search_nothing should find nothing, but these do: {empty}.")
        for _ in range(sizes.crowd_rounds):
            for name in pages:
                started = time.perf_counter()
                work[name]()
                samples.setdefault(name, []).append(1000 * (time.perf_counter() - started))
    return {figure: median(values) for figure, values in samples.items()}


@contextmanager
def _using(database: str) -> Iterator[None]:
    from django.db import connection

    usual = connection.settings_dict["NAME"]
    connection.close()
    connection.settings_dict["NAME"] = database
    try:
        yield
    finally:
        connection.close()
        connection.settings_dict["NAME"] = usual


def backlog(system: System, sizes: Sizes) -> Figures:
    """The runs are submitted while no worker is up. Others are approved, one at a time, as the backlog drains."""
    import waypost
    from waypost.runs.state import broker

    decisions = {}
    for tag in (new_tag() for _ in range(DECISIONS)):
        system.submit("decision", tag)
        decisions[tag] = system.decision(tag)
    system.worker.stop()
    for _ in range(sizes.backlog):
        waypost.submit("one_step")
    system.start_worker("waypost", "worker")
    started, lengths, delays = time.monotonic(), [], []
    with system.site.redis.client() as redis:
        while left := system.ask("SELECT count(*) FROM waypost_run WHERE status = 'queued'"):
            lengths.append(redis.llen(broker.queue_name("one_step", 1)))
            if decisions and left < sizes.backlog * len(decisions) / (DECISIONS + 1):
                delays.append(_seconds_to_act(system, *decisions.popitem()))
            if not system.worker.running:
                raise RuntimeError("The worker ended.")
            time.sleep(sizes.rest_seconds * 5)
    wait_until(system.is_idle)
    seconds = time.monotonic() - started
    delays += [_seconds_to_act(system, *one) for one in decisions.items()]
    return {"backlog_seconds": seconds, "backlog_broker": max(lengths), "backlog_decision": 1000 * max(delays)}


def _seconds_to_act(system: System, tag: str, decide: Any) -> float:
    started = time.monotonic()
    decide()
    return system.site.marks.take(tag, "next") - started


def tenants(system: System, sizes: Sizes) -> Figures:
    """Medians. The backlog is made of SQL copies, and what is left of it afterwards is ended."""
    from django.db import transaction

    import waypost
    from benchmarks.cloning import clone
    from waypost.runs.database import clock
    from waypost.runs.models import Run, Tenant

    def milliseconds_to_start() -> float:
        time.sleep(sizes.rest_seconds)
        tag, started = new_tag(), time.monotonic()
        waypost.submit("steps", {"tag": tag, "count": 1}, tenant="quiet")
        reached = system.site.marks.take(tag, "first")
        system.site.marks.take(tag, "end")
        return 1000 * (reached - started)

    Tenant.objects.bulk_create([Tenant(name="busy"), Tenant(name="quiet")])
    idle = median(milliseconds_to_start() for _ in range(2 * sizes.crowd_rounds))
    with transaction.atomic():
        clone(waypost.submit("one_step", tenant="busy").id, sizes.tenant_backlog - 1)
    wait_until(Run.objects.filter(tenant="busy", status="succeeded").exists)
    behind = median(milliseconds_to_start() for _ in range(2 * sizes.crowd_rounds))
    left = Run.objects.filter(tenant="busy", status="queued").update(status="cancelled", ended_at=clock.expression())
    wait_until(system.is_idle)
    length = 1000 * system.ask(RUN_LENGTH)
    figures = {"idle": idle, "length": length, "behind": behind, "allowed": 2 * idle + length, "left": left}
    return {f"tenant_{name}": figure for name, figure in figures.items()}


class SlowModel(Completions):
    """Answers nobody until it is told to."""

    asking: list[object] = []
    answering = threading.Event()

    def do_POST(self) -> None:
        self.asking.append(self)
        self.answering.wait()
        super().do_POST()


def slow_calls(system: System, sizes: Sizes) -> Figures:
    import waypost
    from waypost.tools.models import LanguageModel

    with serving(SlowModel) as url:
        LanguageModel.objects.create(
            name="default",
            provider="openai",
            model_id="slow",
            base_url=url,
            input_price=0,
            output_price=0,
        )
        system.worker.stop()
        system.start_worker("waypost", "worker", f"--concurrency={sizes.runs}")
        for _ in range(sizes.runs):
            waypost.submit("asks_once")
        wait_until(lambda: len(SlowModel.asking) == sizes.runs)
        footprint = system.footprint()
        SlowModel.answering.set()
        wait_until(system.is_idle)
    system.worker.stop()
    system.start_worker("waypost", "worker")
    return {f"calling_{name}": figure for name, figure in footprint.items()}
