"""An executor process, as the supervisor starts it."""

import argparse
import gc
import os
import signal
import sys
import threading

import django


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--board", type=int, required=True)
    parser.add_argument("--lifeline", type=int, required=True)
    parser.add_argument("--owner", required=True)
    parser.add_argument("--concurrency", type=int, required=True)
    parser.add_argument("--pool", action="append", required=True)
    parser.add_argument("--isolated", action="store_true")
    options = parser.parse_args()

    # Ctrl-C reaches the whole process group, and the supervisor decides what it means.
    signal.signal(signal.SIGINT, lambda *_: None)
    _die_with_supervisor(options.lifeline)
    django.setup()

    from waypost.runs import context
    from waypost.runs.declarations import registry
    from waypost.runs.errors import Refused
    from waypost.runs.worker.board import Board
    from waypost.runs.worker.executor import Executor

    context.in_worker = True
    try:
        registry.load()
    except Refused as error:
        sys.exit(str(error))
    # All that is loaded so far stays for good, and each full collection would otherwise walk through it.
    gc.freeze()
    # Loading a long journal makes thousands of objects and no garbage.
    gc.set_threshold(20_000)
    executor = Executor(
        Board(options.board), options.owner, options.concurrency, options.pool, isolated=options.isolated
    )
    signal.signal(signal.SIGTERM, lambda *_: setattr(executor, "stopping", True))
    executor.serve()
    sys.stdout.flush()
    sys.stderr.flush()
    # Threads that agents left behind must not keep the process.
    os._exit(0)


def _die_with_supervisor(lifeline: int) -> None:
    """Without the supervisor nothing enforces timeouts, so no call may go on."""
    if sys.platform == "linux":
        import ctypes

        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)

    def wait_for_end_of_pipe() -> None:
        os.read(lifeline, 1)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=wait_for_end_of_pipe, name="lifeline", daemon=True).start()


if __name__ == "__main__":
    main()
