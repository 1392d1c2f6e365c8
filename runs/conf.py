"""The intervals and default timeouts that follow from the settings."""

from datetime import timedelta
from typing import Any

from django.conf import settings

# With the system's defaults, a connection over a cut link is given up only after hours.
LIVENESS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}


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


def redis_url() -> str:
    """Empty where there is no Redis, and workers find their runs by polling."""
    return settings.REDIS_URL


def dedicate_database(pool: int | None = None) -> None:
    """Fits the default database to this process, which is a worker's own. Call it before anything connects."""
    database: dict[str, Any] = settings.DATABASES["default"]
    options = LIVENESS | {name: value for name, value in database.get("OPTIONS", {}).items() if name != "pool"}
    if pool:
        options["pool"] = {"min_size": 1, "max_size": pool, "timeout": 10}
    database.update(OPTIONS=options, CONN_MAX_AGE=0, CONN_HEALTH_CHECKS=False, DISABLE_SERVER_SIDE_CURSORS=True)
