"""The checks of `doctor`. Each returns a sentence if all is well, and raises Unwell if not."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import redis
from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Count, Max, Q

from waypost.checks import diagnosis, history
from waypost.checks.probe import probe  # noqa: F401 - registers it
from waypost.local.redis import client_for
from waypost.runs import codec, conf
from waypost.runs.control import submission
from waypost.runs.control.explain import served_now
from waypost.runs.database import clock, sql
from waypost.runs.declarations import registry
from waypost.runs.durations import in_words
from waypost.runs.errors import StorageError, describe
from waypost.runs.models import BlobPart, Event, Run, Status, Wait, Worker
from waypost.runs.state import blobs, celery_app, copies, lifecycle, routing
from waypost.tools.effects import late
from waypost.tools.models import Hold

PROBE = "waypost.probe"
ENDED_RUNS_COMPARED = 1000
SHOWN = 5


class Unwell(Exception):
    pass


@dataclass(frozen=True)
class Result:
    name: str
    status: str
    detail: str


def examine(*, probe_seconds: float, every_run: bool) -> Iterator[Result]:
    checks: dict[str, Callable[[], str]] = {
        "database": _database,
        "migrations": _migrations,
        "broker": _broker,
        "worker": partial(_worker, probe_seconds),
        "sweeper": _sweeper,
        "served": _served,
        "storage": _storage,
        "history": partial(_history, every_run),
        "duplicates": _duplicates,
        "hold": _hold,
    }
    obstacle = ""
    for name, check in checks.items():
        if obstacle and name != "broker":
            yield Result(name, "skipped", f"It depends on the {obstacle} check.")
            continue
        try:
            result = Result(name, "ok", check())
        except Unwell as problem:
            result = Result(name, "failed", str(problem))
        except DatabaseError as error:
            result = Result(name, "failed", diagnosis.explain(error, conf.program()) or describe(error))
        if result.status == "failed" and name in ("database", "migrations"):
            obstacle = name
        yield result


def _database() -> str:
    [(version, read_only)] = sql.rows(
        "SELECT current_setting('server_version'), current_setting('transaction_read_only')"
    )
    if read_only == "on":
        raise Unwell("The database takes no writes. DATABASE_URL must name the primary server.")
    return f"PostgreSQL {version.split()[0]} answers."


def _migrations() -> str:
    executor = MigrationExecutor(connection)
    if plan := executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise Unwell(f"Not applied: {_some([migration for migration, _ in plan])}. Run `{conf.program()} migrate`.")
    return "All are applied."


def _broker() -> str:
    cost = "Runs still move, but each wake-up waits for a worker's next poll."
    if not (conf.redis_url() or conf.is_standalone()):
        return "There is no Redis, so workers poll. WAYPOST_REDIS_URL would wake them sooner."
    if not conf.redis_url():
        raise Unwell(f"No Redis is set up: run `waypost up`, or set REDIS_URL. {cost}")
    try:
        with client_for(celery_app.broker_url()) as client:
            # A replica or a full server answers a ping, and refuses a wake-up.
            client.set("waypost.doctor", "", px=1000)
    except (redis.RedisError, ValueError, TypeError) as error:
        raise Unwell(f"Redis cannot be used: {str(error).rstrip('.')}. {cost}") from None
    return "Redis takes writes."


def _worker(seconds: float) -> str:
    if not (workers := list(Worker.objects.alive())):
        raise Unwell(f"No worker is running. Start one with {routing.worker_command(None)}.")
    token, started = secrets.token_hex(8), time.monotonic()
    run = submission.submit(registry.agent(PROBE), {"token": token})
    try:
        while not run.is_final and time.monotonic() < started + seconds:
            time.sleep(0.02)
            run.refresh_from_db()
    finally:
        _forget_probes(run)
    if run.status != Status.SUCCEEDED or blobs.readable(run.result) != token:
        busy = Run.objects.filter(status=Status.RUNNING).count()
        raise Unwell(
            f"A probe run was still {run.status} after {seconds:g} s, though {_some(workers)} sent a heartbeat. "
            f"{busy} of {sum(worker.concurrency for worker in workers)} slots are busy. See the workers' logs."
        )
    return f"A probe run finished in {time.monotonic() - started:.2f} s. Live workers: {len(workers)}."


def _forget_probes(own: Run) -> None:
    """Ours, and any that an interrupted check left behind. A worker that still has one finds its lease gone."""
    stale = Q(agent=PROBE, created_at__lt=clock.expression(-timedelta(hours=1)))
    with transaction.atomic():
        ids = list(lifecycle.locking().filter(Q(id=own.id) | stale).values_list("id", flat=True))
        sql.rows("SET LOCAL waypost.pruning = 'on'")
        Event.objects.filter(run__in=ids).delete()
        Run.objects.filter(id__in=ids).delete()


def _sweeper() -> str:
    grace = conf.lease() * 2
    # A worker reports its first sweep with its second heartbeat.
    give_up = time.monotonic() + conf.heartbeat_seconds() * 2
    while not (last := Worker.objects.alive().aggregate(at=Max("swept_at"))["at"]):
        if time.monotonic() > give_up or not Worker.objects.alive().exists():
            raise Unwell("No live worker has swept, so timers do not fire and dead workers' runs are not taken over.")
        time.sleep(0.05)
    if (age := clock.now() - last) > grace:
        raise Unwell(f"The last sweep was {in_words(age)} ago. See the workers' logs.")
    long_ago = clock.expression(-grace)
    overdue = set(Wait.objects.filter(closed_at=None, due_at__lt=long_ago).values_list("run_id", flat=True)[:1000])
    overdue |= set(Run.objects.filter(status=Status.RUNNING, lease_until__lt=long_ago).values_list("id", flat=True))
    if overdue:
        raise Unwell(f"It is behind: a timer or a lease is over {in_words(grace)} late in {_some(sorted(overdue))}.")
    return f"The last sweep was {age.total_seconds():.1f} s ago, and nothing is overdue."


def _served() -> str:
    served, pools = served_now(), routing.pools()
    groups = (
        Run.objects.filter(ended_at=None).exclude(agent=PROBE).values_list("agent", "version").annotate(Count("id"))
    )
    if unserved := [group for group in sorted(groups) if f"{group[0]}@{group[1]}" not in served]:
        named = [f"{agent} version {version} ({count} open)" for agent, version, count in unserved]
        commands = sorted({routing.worker_command(pools.get(agent)) for agent, _, _ in unserved})
        raise Unwell(
            f"No live worker serves {_some(named)}. Start {_some(commands, ' and ')} with that code in WAYPOST_AGENTS."
        )
    return "Every open run has a live worker for its agent and version."


def _storage() -> str:
    newest = BlobPart.objects.filter(copy__in_storage=True, copy__blobs__isnull=False).order_by("id").last()
    if not copies.has_storage():
        if newest:
            setting = "WAYPOST_STORAGE" if conf.is_standalone() else f'STORAGES["{conf.STORAGE}"]'
            raise Unwell(f"Some artifacts are in a storage, and {setting} is not set here.")
        return "Artifacts are kept in PostgreSQL."
    try:
        with copies.Writer() as trial:
            trial.add(b"probe")
        if newest and codec.digest(copies.fetch(newest.name)) != newest.digest:
            raise Unwell(f"{newest.name} is missing or was changed. Do all processes have the same storage?")
    except StorageError as error:
        raise Unwell(str(error)) from None
    return "The storage of artifacts takes writes" + (", and has the newest file." if newest else ".")


def _history(every_run: bool) -> str:
    runs = Run.objects.only("status", "reason", "version").order_by("-created_at")
    with sql.snapshot():
        ended = runs.exclude(ended_at=None)
        chosen = [*runs.filter(ended_at=None), *(ended if every_run else ended[:ENDED_RUNS_COMPARED])]
        found = [f"run {run.id}: {problem}" for run in chosen for problem in history.discrepancies(run)]
        total = runs.count()
    if found:
        raise Unwell(f"Rows were changed behind the event log's back: {_some(found, '; ')}.")
    rest = f" of {total:,} (--all compares every one)" if total > len(chosen) else ""
    return f"Stored state equals the state rebuilt from events. Runs compared: {len(chosen):,}{rest}."


def _duplicates() -> str:
    if effects := list(late.unchecked_duplicates().only("tool", "attempt", "run_id")):
        named = [f"{effect} of run {effect.run_id}" for effect in effects]
        raise Unwell(f"These may have happened twice: {_some(named)}. Check the receiver, and say so in the console.")
    return "No effect that may have been sent twice is unchecked."


def _hold() -> str:
    if held := Hold.objects.first():
        raise Unwell(f"{held.actor} put all outside writes on hold at {clock.in_words(held.since)}: {held.reason}")
    return "Outside writes are not on hold."


def _some(things: Sequence[object], separator: str = ", ") -> str:
    more = f" and {len(things) - SHOWN} more" if len(things) > SHOWN else ""
    return separator.join(map(str, things[:SHOWN])) + more
