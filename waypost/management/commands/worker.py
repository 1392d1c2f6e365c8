from argparse import ArgumentParser
from typing import Any

from runs import registry
from runs.errors import Refused
from waypost.management.base import WaypostCommand

MOST_RUNS = 1000


class Command(WaypostCommand):
    help = "Run a Celery worker and the sweeper. SIGTERM lets current steps finish; a second signal stops at once."
    prints_data = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--concurrency", type=int, default=16, metavar="N", help="runs at once (default 16)")

    def handle(self, *, concurrency: int, **options: Any) -> None:
        from runs.worker.supervisor import Supervisor

        if not 1 <= concurrency <= MOST_RUNS:
            raise Refused(f"--concurrency must be from 1 to {MOST_RUNS}.")
        registry.load()
        Supervisor(concurrency).run()
