import socket
from argparse import ArgumentParser
from typing import Any

from django.conf import settings

from waypost.local import require_standalone
from waypost.management.base import WaypostCommand
from waypost.management.commands.up import port_number
from waypost.runs.conf import environment
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused

MOST_PROCESSES = 64


class Command(WaypostCommand):
    help = "Serve the console and the API, and nothing else. For deployments with servers of their own."
    prints_data = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", metavar="ADDRESS", help="to listen on (default 127.0.0.1)")
        parser.add_argument("--port", type=port_number, default=8000, metavar="N", help="(default 8000)")
        parser.add_argument("--processes", type=int, default=2, metavar="N", help="of 8 threads each (default 2)")

    def handle(self, *, host: str, port: int, processes: int, **options: Any) -> None:
        from waypost.local.web import Console

        require_standalone()
        if not 1 <= processes <= MOST_PROCESSES:
            raise Refused(f"--processes must be from 1 to {MOST_PROCESSES}.")
        if settings.DATABASE_IS_PRIVATE:
            raise Refused("`web` needs DATABASE_URL. To serve from the private PostgreSQL, use `up`.")
        if not environment.text("SECRET_KEY"):
            raise Refused("`web` needs SECRET_KEY, so that sessions outlive it: 50 or more random characters.")
        registry.load()
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, TypeError) as error:
            raise Refused(f"Port {port} of {host} cannot be listened on: {error}.") from None
        shown = f"[{host}]" if ":" in host else host
        self.stdout.write(f"Waypost is listening at http://{shown}:{listener.getsockname()[1]}/")
        self.stdout.flush()
        Console(listener.detach(), workers=processes, graceful_timeout=20, logconfig_dict=_logging()).run()


def _logging() -> dict[str, Any]:
    """Ours, for gunicorn's own lines too."""
    ours: dict[str, Any] = settings.LOGGING
    quiet = {name: {"level": "WARNING", "propagate": True} for name in ("gunicorn.error", "gunicorn.access")}
    return ours | {"loggers": ours["loggers"] | quiet}
