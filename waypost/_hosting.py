"""Makes Waypost part of somebody else's Django project."""

import warnings
from contextlib import suppress
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from waypost.runs import conf
from waypost.telemetry.configuration import exports_traces

APPS = ("django.contrib.auth", "django.contrib.contenttypes", "django.contrib.postgres", "django.contrib.sessions")


def extend_settings(settings: dict[str, Any]) -> None:
    """Call it with `globals()` at the end of a project's settings. It adds Waypost's app and settings."""
    settings.update(WAYPOST_STANDALONE=False, DATABASE_IS_PRIVATE=False, EXPORTS_TRACES=False)
    if not settings.get("DATABASES", {}).get("default"):
        _share_the_standalone_servers(settings)
    elif conf.environment.text("WAYPOST_ENV_FILE"):
        from waypost.config.environment import load_file

        load_file()
    settings.update(conf.read(settings))
    with suppress(ImproperlyConfigured):  # The project's own tracing may be of another kind. A system check says so.
        settings["EXPORTS_TRACES"] = exports_traces()
    apps = list(settings.get("INSTALLED_APPS", ()))
    installed = {app.partition(".apps.")[0] for app in apps}
    # Last, so that a project's own command keeps its name.
    settings["INSTALLED_APPS"] = apps + [app for app in (*APPS, "waypost") if app not in installed]


def _share_the_standalone_servers(settings: dict[str, Any]) -> None:
    with warnings.catch_warnings():  # So that their filters stay out of the project.
        from waypost.config import settings as own

    settings["DATABASES"] = {**settings.get("DATABASES", {}), "default": dict(own.DATABASES["default"])}
    settings["DATABASE_IS_PRIVATE"] = own.DATABASE_IS_PRIVATE
    settings.setdefault("WAYPOST_REDIS_URL", own.WAYPOST_REDIS_URL or own.REDIS_URL)
