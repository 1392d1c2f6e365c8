"""An executor and its reaper, as the supervisor starts them."""

import argparse
import gc
import logging
import os
import signal
import sys

import django

from waypost.runs.worker import reaper


def _pass_over_breakpoint(*_: object, **__: object) -> None:
    """With no keyboard pdb would quit, which fails the step and leaves a write in doubt."""
    caller = sys._getframe(1)
    words = "The breakpoint at %s, line %d, was passed over. Only the `run` command stops at one."
    logging.getLogger("waypost.runs.worker").warning(words, caller.f_code.co_filename, caller.f_lineno)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--table", type=int, required=True)
    parser.add_argument("--supervisor-pipe", type=int, required=True)
    parser.add_argument("--owner", required=True)
    parser.add_argument("--concurrency", type=int, required=True)
    parser.add_argument("--pool", action="append", required=True)
    parser.add_argument("--isolated", action="store_true")
    options = parser.parse_args()

    # Ctrl-C reaches the whole process group, and the supervisor decides what it means.
    signal.signal(signal.SIGINT, lambda *_: None)
    reaper.fork_executor(options.supervisor_pipe)

    from waypost.runs.database import prepared

    prepared.use_pool(2 if options.isolated else prepared.POOL_SIZE)
    gc.disable()
    django.setup()

    from waypost.runs import context
    from waypost.runs.declarations import registry
    from waypost.runs.errors import Refused
    from waypost.runs.state import seam
    from waypost.runs.worker.activity import ActivityTable
    from waypost.runs.worker.executor import Executor

    context.in_worker = True
    if not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = _pass_over_breakpoint
    seam.above.dedicate_logging()
    try:
        registry.load()
    except Refused as error:
        sys.exit(str(error))
    # All that is loaded so far stays for good, and each full collection would otherwise walk through it.
    gc.freeze()
    gc.enable()
    # Loading a long journal makes thousands of objects and no garbage.
    gc.set_threshold(20_000)
    executor = Executor(
        ActivityTable(options.table), options.owner, options.concurrency, options.pool, isolated=options.isolated
    )
    signal.signal(signal.SIGTERM, lambda *_: setattr(executor, "stopping", True))
    executor.serve()
    sys.stdout.flush()
    sys.stderr.flush()
    # Threads that agents left behind must not keep the process.
    os._exit(reaper.DRAINED)


if __name__ == "__main__":
    main()
