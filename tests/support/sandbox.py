"""Throw-away homes with their own PostgreSQL and Redis. Each pytest process, xdist's included, has one."""

import atexit
import os
import shutil
import socket
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from waypost.local import SetupError
from waypost.local.home import LOOPBACK, Home
from waypost.local.postgres import Postgres
from waypost.local.redis import Redis

PREFIX = "waypost-test-"
FAST = {"fsync": "off", "full_page_writes": "off", "max_connections": 300, "shared_buffers": "32MB"}
SETTINGS = ("DATABASE_URL", "REDIS_URL", "EMAIL_URL", "SECRET_KEY", "ALLOWED_HOSTS", "CSRF_TRUSTED_ORIGINS")


class Servers:
    """`postgres` and `redis` have start(), stop(), restart(), send(signal), pid and url.

    `postgres.connect()` gives a psycopg connection, and `redis.flush()` empties Redis.
    """

    def __init__(self):
        self.home = Home(Path(tempfile.mkdtemp(prefix=PREFIX)).resolve())
        self.postgres = Postgres(self.home, FAST)
        self.redis = Redis(self.home)
        self._cleanup = ExitStack()
        self._cleanup.callback(shutil.rmtree, self.home.path, ignore_errors=True)
        self._cleanup.enter_context(self.home.lock())
        self._cleanup.callback(self.postgres.stop)
        self._cleanup.callback(self.redis.stop)
        # Until the start, which may be minutes away, another pytest process could choose the same ports.
        self._ports = self._cleanup.enter_context(ExitStack())
        for server in (self.postgres, self.redis):
            self._ports.enter_context(socket.socket()).bind((LOOPBACK, server.address.port))

    @property
    def env(self):
        """The environment in which a subprocess uses these servers."""
        return {
            **clean_environment(),
            "WAYPOST_HOME": str(self.home.path),
            "WAYPOST_WORKSPACE_DIR": str(self.home.path / "workspaces"),
            "DATABASE_URL": self.postgres.url,
            "REDIS_URL": self.redis.url,
            "SECRET_KEY": "only-for-tests",
        }

    def start(self):
        self._ports.close()
        self.redis.start()
        self.postgres.start()

    def remove(self):
        self._cleanup.close()


def clean_environment():
    """This process's environment with no Waypost setting in it, no .env file, and no exporter of traces."""
    kept = {name: value for name, value in os.environ.items() if not _is_setting(name)}
    return {**kept, "WAYPOST_ENV_FILE": os.devnull, "OPENAI_AGENTS_DISABLE_TRACING": "true"}


def _is_setting(name):
    if name.startswith("WAYPOST_TEST_"):
        return False
    return (
        name in SETTINGS
        or name == "DEFAULT_FROM_EMAIL"
        or name.startswith(("WAYPOST_", "CELERY_", "DJANGO_", "OTEL_", "PG", "LANGCHAIN_", "LANGSMITH_"))
    )


@cache
def shared_servers():
    """Their addresses are fixed at once, for the settings; they start when a test first needs the database."""
    _remove_abandoned_homes()
    servers = Servers()
    owner = os.getpid()
    atexit.register(lambda: os.getpid() == owner and servers.remove())
    return servers


def isolate_environment():
    environment = shared_servers().env
    for name in set(os.environ) - set(environment) - {"DJANGO_SETTINGS_MODULE"}:
        del os.environ[name]
    os.environ.update(environment)


def _remove_abandoned_homes():
    """A pytest that was killed leaves its servers running, and its home unlocked."""
    for path in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(SetupError, OSError):
            if path.stat().st_uid == os.geteuid() and time.time() - path.stat().st_mtime > 60:
                home = Home(path)
                with home.lock():
                    Postgres(home).stop_orphan()
                    Redis(home).stop_orphan()
                    shutil.rmtree(path)
