import re
import signal
import sys
from argparse import ArgumentParser
from functools import partial
from typing import Any

from django.conf import settings

from waypost import search_path
from waypost.local.home import Home
from waypost.management.base import WaypostCommand
from waypost.runs import conf
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.runs.models.route import DEFAULT_POOL
from waypost.telemetry import logs

MOST_RUNS = 1000


class Command(WaypostCommand):
    help = "Run a Celery worker and the sweeper. SIGTERM lets current steps finish; a second signal stops at once."
    prints_data = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--concurrency", type=int, default=16, metavar="N", help="runs at once (default 16)")
        parser.add_argument(
            "--pool", action="append", metavar="NAME", help="take the agents routed there; may be repeated"
        )

    def handle(self, *, concurrency: int, pool: list[str] | None, **options: Any) -> None:
        from waypost.runs.worker.starting import once_database_answers
        from waypost.runs.worker.supervisor import Supervisor

        if not 1 <= concurrency <= MOST_RUNS:
            raise Refused(f"--concurrency must be from 1 to {MOST_RUNS}.")
        if wrong := [name for name in pool or () if not re.fullmatch(r"[-\w]{1,100}", name, re.ASCII)]:
            raise Refused(f"{wrong[0]!r} cannot name a pool: use letters, digits, - and _.")
        conf.dedicate_database()
        logs.dedicate_logging()
        registry.load()
        search_path.pass_on()
        # A container's first process would otherwise ignore it while it waits.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        start = partial(Supervisor, concurrency, pool or [DEFAULT_POOL])
        (once_database_answers(start) if _database_has_address() else start()).run()


def _database_has_address() -> bool:
    """The private PostgreSQL gets one at its first start, and this process would never learn it."""
    is_private = conf.is_standalone() and settings.DATABASE_IS_PRIVATE
    return not is_private or Home(settings.WAYPOST_HOME).address("postgres") is not None
