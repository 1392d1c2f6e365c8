"""Each workload is a function that measures one system once, and returns figures by name."""

import random
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks import agent_work, scale
from benchmarks.sizes import Figures, Sizes, new_tag
from benchmarks.streams import streams
from benchmarks.systems import System, milliseconds_each, wait_until
from benchmarks.workspace import workspace

KILOBYTE = 1024


def step(system: System, sizes: Sizes) -> Figures:
    figures = {"step": milliseconds_each(system, "steps", sizes.steps)}
    if system.name == "waypost":
        figures["tool"] = milliseconds_each(system, "tools", sizes.steps)
    return figures


def guard(system: System, sizes: Sizes) -> Figures:
    """In one worker and in short turns, since two processes, or two moments, differ by more than the guard costs."""
    programs = {"guard": "steps", "unguarded": "steps_unguarded"}
    order = random.sample(list(programs), 2)
    return {name: milliseconds_each(system, programs[name], sizes.steps // 5) for name in order}


def async_step(system: System, sizes: Sizes) -> Figures:
    """Between two runs of plain steps, which cancels a steady drift."""
    before, awaited, after = (milliseconds_each(system, one, sizes.steps) for one in ("steps", "async_steps", "steps"))
    return {"async_step": awaited, "plain_step": (before + after) / 2}


def gathered(system: System, sizes: Sizes) -> Figures:
    """The most that the whole worker has at any look, while the steps are under way."""
    system.submit("gathered", new_tag(), count=sizes.gathered)
    looks = [system.footprint()]

    def look() -> bool:
        looks.append(system.footprint())
        return system.is_idle()

    wait_until(look)
    return {f"gathered_{name}": max(one[name] for one in looks) for name in ("threads", "connections")}


def throughput(system: System, sizes: Sizes) -> Figures:
    """From the first submission until the last run's end is committed."""
    tags, started = [new_tag() for _ in range(sizes.runs)], time.monotonic()
    for tag in tags:
        system.submit("steps", tag, count=10)
    for tag in tags:
        system.site.marks.take(tag, "end")
    wait_until(system.is_idle)
    return {"throughput": 10 * sizes.runs / (time.monotonic() - started)}


def submit(system: System, sizes: Sizes) -> Figures:
    # A submission must fall at any point of a one-second poll, not always just after one.
    time.sleep(sizes.rest_seconds + (random.random() if system.name == "dbos" else 0))
    tag, started = new_tag(), time.monotonic()
    system.submit("steps", tag, count=1)
    reached = system.site.marks.take(tag, "first")
    system.site.marks.take(tag, "end")
    return {"submit": 1000 * (reached - started)}


def decision(system: System, sizes: Sizes) -> Figures:
    system.submit("decision", tag := new_tag())
    decide = system.decision(tag)
    time.sleep(sizes.rest_seconds)
    started = time.monotonic()
    decide()
    reached = system.site.marks.take(tag, "next")
    time.sleep(sizes.rest_seconds / 3)
    return {"decision": 1000 * (reached - started)}


_long_runs: dict[System, str] = {}


def replay(system: System, sizes: Sizes) -> Figures:
    if system not in _long_runs:
        _long_runs[system] = new_tag()
        system.submit("long", _long_runs[system], count=sizes.replayed)
        system.site.marks.take(_long_runs[system], "end")
        wait_until(system.is_idle)
    return {"replay": 1000 * system.replay(_long_runs[system], sizes.replayed)}


def fork(system: System, sizes: Sizes) -> Figures:
    """Each fork takes the place of the run before it, whose replay is timed first."""
    before = replay(system, sizes)["replay"]
    wait_until(system.is_idle)
    return {"fork": 1000 * system.fork(_long_runs[system]), "fork_replay": before}


def storage(system: System, sizes: Sizes) -> Figures:
    def kilobytes_each(count: int) -> float:
        before = system.stored_bytes()
        milliseconds_each(system, "steps", count, size=KILOBYTE)
        wait_until(system.is_idle)
        return (system.stored_bytes() - before) / count / KILOBYTE

    short = kilobytes_each(sizes.short)
    return {"storage": short, "storage_growth": kilobytes_each(sizes.stored) / max(short, 1e-9)}


def length(system: System, sizes: Sizes) -> Figures:
    """The long run stands between two short ones, which cancels a steady drift."""
    before, long, after = (milliseconds_each(system, "steps", one) for one in (sizes.short, sizes.long, sizes.short))
    return {"length": 2 * long / (before + after)}


def commands(system: System, sizes: Sizes) -> Figures:
    def milliseconds(*arguments: str) -> float:
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", *arguments], check=True, stdout=subprocess.DEVNULL)
        return 1000 * (time.monotonic() - started)

    run = system.ask("SELECT id::text FROM waypost_run WHERE steps_done = 1 LIMIT 1")
    return {
        "empty_command": milliseconds("benchmarks.empty_command"),
        "show_command": milliseconds("waypost", "show", run),
        "submit_command": milliseconds("waypost", "submit", "steps", f"tag={new_tag()}", "count=1"),
    }


def waiting(system: System, sizes: Sizes) -> Figures:
    time.sleep(sizes.watch_seconds)
    idle = {f"idle_{name}": figure for name, figure in system.footprint().items()}
    parked = system.park(sizes.waiting)
    time.sleep(sizes.watch_seconds)
    return idle | {f"waiting_{name}": figure for name, figure in system.footprint().items()} | {"waiting_runs": parked}


@dataclass(frozen=True)
class Workload:
    measure: Callable[[System, Sizes], Figures]
    rounds: int
    systems: tuple[str, ...]


# Waiting leaves its runs behind, so those that compare systems come before it.
WORKLOADS = {
    "step": Workload(step, 9, ("waypost", "dbos", "langgraph", "floor")),
    "generate": Workload(agent_work.generate, 9, ("waypost", "dbos")),
    "turn": Workload(agent_work.turn, 9, ("waypost", "dbos")),
    "child": Workload(agent_work.child, 7, ("waypost", "dbos")),
    "guard": Workload(guard, 301, ("waypost",)),
    "async_step": Workload(async_step, 15, ("waypost",)),
    "gathered": Workload(gathered, 1, ("waypost",)),
    "throughput": Workload(throughput, 9, ("waypost", "dbos", "dbos_polling", "langgraph")),
    "submit": Workload(submit, 15, ("waypost", "dbos", "dbos_polling", "langgraph")),
    "decision": Workload(decision, 15, ("waypost", "dbos", "langgraph")),
    "replay": Workload(replay, 9, ("waypost", "dbos")),
    "fork": Workload(fork, 9, ("waypost",)),
    "storage": Workload(storage, 1, ("waypost", "dbos", "langgraph", "floor")),
    "length": Workload(length, 3, ("waypost", "floor")),
    "workspace": Workload(workspace, 1, ("waypost",)),
    "sharing": Workload(agent_work.sharing, 3, ("waypost",)),
    "many_turns": Workload(agent_work.many_turns, 1, ("waypost",)),
    "many_children": Workload(agent_work.many_children, 1, ("waypost",)),
    "many_sleeps": Workload(agent_work.many_sleeps, 1, ("waypost",)),
    "streams": Workload(streams, 3, ("waypost",)),
    "commands": Workload(commands, 7, ("waypost",)),
    "waiting": Workload(waiting, 1, ("waypost", "dbos")),
    "slow_calls": Workload(scale.slow_calls, 1, ("waypost",)),
    "backlog": Workload(scale.backlog, 1, ("waypost",)),
    "tenants": Workload(scale.tenants, 1, ("waypost",)),
    "crowd": Workload(scale.crowd, 1, ("waypost",)),
    "search": Workload(scale.search, 1, ("waypost",)),
}
