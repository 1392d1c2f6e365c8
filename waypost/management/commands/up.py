from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

from waypost.management.base import WaypostCommand


class Command(WaypostCommand):
    help = "Run everything in the foreground: PostgreSQL, Redis, migrations, the console and a worker."
    prints_data = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_port_argument(parser)
        parser.add_argument("--no-worker", action="store_true", help="leave the worker for you to start")
        parser.add_argument("--reload", action="store_true", help="load the agents' code anew whenever it changes")

    def handle(self, *, port: int, no_worker: bool, reload: bool, **options: Any) -> None:
        from waypost.local.stack import Stack  # Here, so that `--help` need not import it.

        note = "  No worker is running. Start one with the `worker` command.\n" if no_worker else ""
        Stack(port, with_worker=not no_worker, reload=reload).run(lambda: note)


def add_port_argument(parser: ArgumentParser) -> None:
    explanation = "the console's port on 127.0.0.1 (default 8000; 0 picks a free one)"
    parser.add_argument("--port", type=port_number, default=8000, metavar="N", help=explanation)


def port_number(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError(f"{text!r} is not a port, which is a number up to 65535")
    return int(text)
