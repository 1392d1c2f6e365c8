"""The intervals and default timeouts that follow from the settings."""

from datetime import timedelta

from django.conf import settings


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
