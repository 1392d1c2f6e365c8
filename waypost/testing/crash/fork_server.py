"""A process that has imported Waypost and none of the user's code, and forks one worker at a time on request.

A fork takes milliseconds where a start takes a second, and a crash test needs two workers for every window.
"""

import gc
import importlib
import multiprocessing
import pickle
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

import django
import psutil
from django.conf import settings

from waypost.runs.database import prepared
from waypost.runs.worker import reaper


def serve(pipe: Connection) -> None:
    gc.set_threshold(50_000)  # Imports make many objects and no garbage.
    path, pickled = pipe.recv()
    sys.path[:] = path
    settings.configure(**{name: pickle.loads(value) for name, value in pickled.items()})
    prepared.use_pool(prepared.POOL_SIZE)
    django.setup()
    reaper.adopt_orphans()

    from waypost.runs.declarations import registry
    from waypost.runs.worker.activity import ActivityTable
    from waypost.testing.crash.worker import Assignment, work

    def run(assignment: Assignment, table: ActivityTable) -> None:
        pipe.close()
        work(assignment, table)

    _preload(registry.built_in_modules)
    while True:
        if isinstance(assignment := pipe.recv(), list):
            _preload(assignment)
            continue
        table = ActivityTable.create()
        worker = multiprocessing.get_context("fork").Process(target=run, args=(assignment, table))
        worker.start()
        try:
            while pipe.recv() == "look":
                table.mark_watched()
                pipe.send((worker.is_alive(), table.last_pulse() > 0, list(table.entries())))
        finally:
            reaper.end_descendants(psutil.Process())
            worker.join()
        pipe.send(list(table.entries()))
        table.close()


def _preload(modules: list[str]) -> None:
    for module in modules:
        with suppress(Exception):  # The worker that needs it will say what is wrong.
            importlib.import_module(module)
    if pydantic := sys.modules.get("pydantic"):
        pydantic.TypeAdapter(int)  # The first one searches every installed package for plugins.
    gc.freeze()


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
