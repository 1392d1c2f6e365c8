"""Waypost's settings: each is a Django setting or an environment variable, and a bad one is refused by name."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

DAY = 24 * 60 * 60.0
LONGEST_SECONDS = 36_500 * DAY  # Far beyond this, a deadline no longer fits in a timestamp.
# With the system's defaults, a connection over a cut link is given up only after hours.
LIVENESS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
# The entry of STORAGES that artifacts go to, if there is one.
STORAGE = "waypost"
HOW_TO_SET_UP = (
    'In a script, first set DJANGO_SETTINGS_MODULE to "waypost.config.settings" and call django.setup(). '
    "In a Django project of your own, end its settings with waypost.extend_settings(globals())."
)


class Values:
    """A project's own settings, and behind them the environment. An empty variable counts as unset."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = given

    def text(self, name: str, default: str = "") -> str:
        value = self.given.get(name)
        if isinstance(value, list | tuple | set):
            value = ",".join(map(str, value))
        elif isinstance(value, timedelta):
            value = value.total_seconds()
        return str(os.environ.get(name, "") if value is None else value).strip() or default

    def names(self, name: str, default: str = "") -> list[str]:
        return [item.strip() for item in self.text(name, default).split(",") if item.strip()]

    def flag(self, name: str) -> bool:
        value = self.text(name, "false").lower()
        if value not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
            raise ImproperlyConfigured(f"{name} must be true or false, not {self.text(name)!r}.")
        return value in ("true", "yes", "on", "1")

    def seconds(self, name: str, default: float) -> float:
        try:
            value = float(self.text(name) or default)
        except ValueError:
            value = math.nan
        if not 0 < value <= LONGEST_SECONDS:
            raise ImproperlyConfigured(
                f"{name} must be a positive number of seconds, up to 100 years, not {self.text(name)!r}."
            )
        return value

    def count(self, name: str, default: int) -> int:
        if not (value := self.text(name, str(default))).isdecimal():
            raise ImproperlyConfigured(f"{name} must be a whole number from 0 up, in digits alone, not {value!r}.")
        return int(value)

    def url(self, name: str, schemes: tuple[str, ...], example: str) -> str:
        """The value is never echoed: it may hold a password."""
        if not (value := self.text(name)):
            return ""
        with suppress(ValueError):
            parts = urlsplit(value)
            if "," not in parts.netloc.rpartition("@")[2]:  # PostgreSQL accepts a list of hosts.
                _ = parts.port
            if parts.scheme in schemes:
                return value
        raise ImproperlyConfigured(f"{name} must look like {example}, with special characters percent-encoded.")

    def site(self, name: str, default: str) -> str:
        """An address that paths are appended to, and that is shown to people."""
        example = "https://waypost.example.com"
        address = self.url(name, ("http", "https"), example) or default
        if not urlsplit(address).hostname or any(mark in address for mark in "@?# \n"):
            raise ImproperlyConfigured(f"{name} must look like {example}, with no credentials or query.")
        return address.rstrip("/")

    def redis(self, name: str) -> str:
        return self.url(name, ("redis", "rediss"), "redis://:PASSWORD@HOST:6379/0")


environment = Values({})


def read(given: Mapping[str, Any]) -> dict[str, Any]:
    """What a standalone installation and a host project have in common, checked and with its defaults."""
    values = Values(given)
    return _timeouts(values) | {
        "WAYPOST_HOME": Path(os.path.expanduser(values.text("WAYPOST_HOME", ".waypost"))).resolve(),
        "WAYPOST_AGENTS": values.names("WAYPOST_AGENTS"),
        "WAYPOST_MODEL": values.text("WAYPOST_MODEL"),
        "WAYPOST_URL": values.site("WAYPOST_URL", "http://127.0.0.1:8000"),
        "WAYPOST_ALLOW_SELF_APPROVAL": values.flag("WAYPOST_ALLOW_SELF_APPROVAL"),
        "WAYPOST_REDIS_URL": values.redis("WAYPOST_REDIS_URL"),
        "WAYPOST_WORKSPACE_DIR": (folder := values.text("WAYPOST_WORKSPACE_DIR"))
        and os.path.abspath(os.path.expanduser(folder)),
        "WAYPOST_WORKSPACE_MAX_MB": values.count("WAYPOST_WORKSPACE_MAX_MB", 2048),
        "WAYPOST_WORKSPACE_MAX_FILES": values.count("WAYPOST_WORKSPACE_MAX_FILES", 100_000),
        "WAYPOST_WORKSPACE_CACHE_MB": values.count("WAYPOST_WORKSPACE_CACHE_MB", 4096),
    }


def _timeouts(values: Values) -> dict[str, Any]:
    lease = values.seconds("WAYPOST_LEASE_SECONDS", 15)
    tool = values.seconds("WAYPOST_TOOL_TIMEOUT_SECONDS", max(30, 2 * lease))
    step = values.seconds("WAYPOST_STEP_TIMEOUT_SECONDS", max(600, tool))
    beyond_a_lease = {
        "WAYPOST_TOOL_TIMEOUT_SECONDS": tool,
        "WAYPOST_HUMAN_TIMEOUT_SECONDS": values.seconds("WAYPOST_HUMAN_TIMEOUT_SECONDS", 7 * DAY),
        "WAYPOST_RUN_TIMEOUT_SECONDS": values.seconds("WAYPOST_RUN_TIMEOUT_SECONDS", 90 * DAY),
    }
    for name, value in beyond_a_lease.items():
        if value <= lease:
            raise ImproperlyConfigured(
                f"{name} ({value:g}) must be longer than WAYPOST_LEASE_SECONDS ({lease:g}), "
                "so that a dead worker is noticed first."
            )
    if step < tool:
        raise ImproperlyConfigured(
            f"WAYPOST_STEP_TIMEOUT_SECONDS ({step:g}) must be at least WAYPOST_TOOL_TIMEOUT_SECONDS ({tool:g})."
        )
    return beyond_a_lease | {"WAYPOST_LEASE_SECONDS": lease, "WAYPOST_STEP_TIMEOUT_SECONDS": step}


def require_django(what: str, how: str = HOW_TO_SET_UP) -> None:
    if not (apps.models_ready and apps.is_installed("waypost")):
        raise ImproperlyConfigured(f"{what} needs Django set up with Waypost's apps and settings. {how}")


def is_standalone() -> bool:
    """Otherwise Waypost is an app in somebody's project, whose users and pages are not ours."""
    return settings.WAYPOST_STANDALONE


def program() -> str:
    """What a message tells people to run a command with. An agent's module may need one before Django is set up."""
    return "./manage.py" if settings.configured and not is_standalone() else "waypost"


def database(address: str) -> dict[str, Any]:
    from environ import Env

    parsed = Env.db_url_config(address)
    if not parsed.get("NAME"):
        raise ImproperlyConfigured("DATABASE_URL must end in the name of a database, as in postgres://HOST/NAME.")
    return _fitted(parsed)


def dedicate_database(pool: int | None = None) -> None:
    """Fits the default database to this process, which is a worker's own. Call it before anything connects."""
    own: dict[str, Any] = settings.DATABASES["default"]
    own.update(_fitted(own))
    for option in ("pool", "server_side_binding"):
        own["OPTIONS"].pop(option, None)
    if pool:
        own["OPTIONS"]["pool"] = {"min_size": 1, "max_size": pool, "timeout": 10}


def _fitted(given: dict[str, Any]) -> dict[str, Any]:
    return given | {
        "OPTIONS": LIVENESS | given.get("OPTIONS", {}),
        "CONN_MAX_AGE": 0,
        "CONN_HEALTH_CHECKS": False,
        "DISABLE_SERVER_SIDE_CURSORS": True,
    }


def redis_url() -> str:
    """Empty where there is no Redis, and workers find their runs by polling."""
    shared = str(getattr(settings, "REDIS_URL", environment.text("REDIS_URL")))
    return settings.WAYPOST_REDIS_URL or (shared if shared.startswith(("redis://", "rediss://")) else "")


def lease() -> timedelta:
    return timedelta(seconds=settings.WAYPOST_LEASE_SECONDS)


def heartbeat_seconds() -> float:
    return settings.WAYPOST_LEASE_SECONDS / 5


def sweep_seconds() -> float:
    return min(max(settings.WAYPOST_LEASE_SECONDS / 30, 0.1), 1.0)


def tool_timeout() -> timedelta:
    return timedelta(seconds=settings.WAYPOST_TOOL_TIMEOUT_SECONDS)


def step_timeout() -> timedelta:
    return timedelta(seconds=settings.WAYPOST_STEP_TIMEOUT_SECONDS)


def human_timeout() -> timedelta:
    return timedelta(seconds=settings.WAYPOST_HUMAN_TIMEOUT_SECONDS)


def run_timeout() -> timedelta:
    return timedelta(seconds=settings.WAYPOST_RUN_TIMEOUT_SECONDS)
