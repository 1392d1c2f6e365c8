"""A worker of a crash test: the executor that `waypost worker` runs, with no Redis, and with a fault injector in it."""

import importlib.util
import os
import sys
import time
from dataclasses import dataclass
from datetime import timedelta

import psycopg_pool  # noqa: F401 - imported once, before the forks
from django.db import connection

import waypost.tools.effects.calling  # noqa: F401 - likewise
from waypost.runs import context
from waypost.runs.declarations import registry
from waypost.runs.models import Run
from waypost.runs.models.route import DEFAULT_POOL
from waypost.runs.state import broker
from waypost.runs.worker.activity import ActivityTable
from waypost.runs.worker.executor import Executor
from waypost.testing.crash import trace
from waypost.testing.crash.injector import FaultInjector
from waypost.testing.crash.names import Names
from waypost.testing.crash.windows import Fault, Window
from waypost.testing.replaying import REPLAYED, replay

CONCURRENCY = 16
POLL_SECONDS = 0.02
# Changes every field of a date and of a time, and the day of the week.
LATER = timedelta(days=401, hours=11, minutes=23, seconds=17)


@dataclass(frozen=True)
class Assignment:
    module: str
    file: str
    database: str
    trace: str
    window: Window | None
    environment: dict[str, str]


def work(assignment: Assignment, table: ActivityTable) -> None:
    os.environ.clear()
    os.environ.update(assignment.environment)
    connection.settings_dict["NAME"] = assignment.database
    context.in_worker = broker.muted = True
    preloaded = set(sys.modules)
    registry.load()
    _import(assignment.module, assignment.file)
    descriptor = os.open(assignment.trace, os.O_WRONLY | os.O_APPEND)
    if assignment.window and assignment.window.fault == Fault.REPLAY:
        _replay_everything(descriptor)
        os._exit(0)
    FaultInjector(descriptor, assignment.window, [assignment.module, *registry.user_modules()], preloaded).install()
    Executor(table, f"crashtest/{os.getpid()}", CONCURRENCY, [DEFAULT_POOL], isolated=False).serve(POLL_SECONDS)


def _import(name: str, file: str) -> None:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        # pytest can load a test module under a name that no import finds.
        spec = importlib.util.spec_from_file_location(name, file)
        if not f"{name}.".startswith(f"{error.name}.") or spec is None or spec.loader is None:
            raise
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _replay_everything(descriptor: int) -> None:
    """No step or tool is called here, so moving Python's clock can only reach the code between them."""
    import time_machine  # Only here, as it imports pytest.

    names = Names()
    for run in Run.objects.filter(status__in=REPLAYED).order_by("created_at"):
        problems, visited = replay(run)
        if not problems:
            with time_machine.travel(time.time() + LATER.total_seconds()):
                problems, visited_later = replay(run)
            problems += [f"it no longer calls {key}" for key in sorted(visited - visited_later)]
        trace.write(descriptor, trace.REPLAYED, names.run(run.id), problems=problems)
