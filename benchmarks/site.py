"""A throw-away PostgreSQL and Redis, and the environment of every process that the benchmark starts."""

import os
import platform
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil

from benchmarks import marks
from benchmarks.model import InstantModel
from benchmarks.programs import MODEL_URL
from waypost.examples.scripted_model import serving
from waypost.local.home import Home
from waypost.local.postgres import Postgres
from waypost.local.redis import Redis

ROOT = Path(__file__).resolve().parent.parent
DURABLE = {"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on"}
# Only these are inherited, so that no setting, key or tracing address of the user's reaches a worker.
INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "TMPDIR", "XDG_CACHE_HOME")
NO_TELEMETRY = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "OTEL_SDK_DISABLED": "true"}


class Site:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.postgres = Postgres(home, DURABLE)
        self.redis = Redis(home)
        self.marks = marks.Marks(home.path / "marks")

    def enter_environment(self) -> None:
        kept = {name: os.environ[name] for name in INHERITED if name in os.environ}
        os.environ.clear()
        os.environ.update(kept | NO_TELEMETRY)
        os.environ.update(
            {
                marks.VARIABLE: str(self.marks.path),
                "PYTHONPATH": str(ROOT),
                "WAYPOST_HOME": str(self.home.path),
                "WAYPOST_WORKSPACE_DIR": str(self.home.path / "workspaces"),
                "WAYPOST_ENV_FILE": os.devnull,
                "REDIS_URL": self.redis.url,
                "SECRET_KEY": secrets.token_hex(32),
            }
        )

    def database(self, name: str) -> str:
        """The URL of a database of that name on the one server."""
        with self.postgres.connect("postgres") as connection:
            if not connection.execute("SELECT FROM pg_database WHERE datname = %s", [name]).rowcount:
                connection.execute(f"CREATE DATABASE {name}")
        return self.home.database_url(name).replace("postgres://", "postgresql://")

    def describe(self) -> dict[str, Any]:
        with self.postgres.connect() as connection:
            names = ["server_version", *DURABLE]
            settings = dict(connection.execute("SELECT name, setting FROM pg_settings WHERE name = ANY(%s)", [names]))
        return {
            "processor": _processor(),
            "cores": os.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / 2**30),
            "system": platform.system(),
            "python": platform.python_version(),
            "postgresql": settings,
        }


@contextmanager
def temporary() -> Iterator[Site]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="waypost-benchmark-"))
        site = Site(Home(Path(folder).resolve()))
        stack.callback(site.marks.close)
        for server in (site.postgres, site.redis):
            stack.callback(server.stop)
            server.start()
        site.enter_environment()
        os.environ[MODEL_URL] = stack.enter_context(serving(InstantModel))
        yield site


def _processor() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
