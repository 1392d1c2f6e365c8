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
from django.conf import settings


def serve(line: Connection) -> None:
    path, pickled = line.recv()
    sys.path[:] = path
    settings.configure(**{name: pickle.loads(value) for name, value in pickled.items()})
    django.setup()

    from waypost.runs.declarations import registry
    from waypost.runs.worker.board import Board
    from waypost.testing.crash.worker import Order, work

    def run(order: Order, board: Board) -> None:
        line.close()
        work(order, board)

    _preload(registry.built_in_modules)
    while True:
        if isinstance(order := line.recv(), list):
            _preload(order)
            continue
        board = Board.create()
        worker = multiprocessing.get_context("fork").Process(target=run, args=(order, board))
        worker.start()
        try:
            while line.recv() == "look":
                board.note_look()
                line.send((worker.is_alive(), board.last_pulse() > 0, list(board.posts())))
        finally:
            worker.kill()
            worker.join()
        line.send(list(board.posts()))
        board.close()


def _preload(modules: list[str]) -> None:
    for module in modules:
        with suppress(Exception):  # The worker that needs it will say what is wrong.
            importlib.import_module(module)
    gc.freeze()


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
