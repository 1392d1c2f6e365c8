"""Makes Waypost part of somebody else's Django project."""

from typing import Any

from django.core.exceptions import ImproperlyConfigured

# The console and the workers share the project's tables, so these cannot differ.
AGREED = {"AUTH_USER_MODEL": "auth.User", "USE_TZ": True, "DEFAULT_AUTO_FIELD": "django.db.models.BigAutoField"}
NEEDED_APPS = ("django.contrib.auth", "django.contrib.contenttypes", "django.contrib.postgres")
OTHER_WAY = "A project that cannot do that can use Waypost's HTTP API."


def extend_settings(settings: dict[str, Any]) -> None:
    """Call it with `globals()` at the end of a project's settings. It adds Waypost's apps, database and settings."""
    from waypost.config import settings as own

    added = {name: value for name, value in vars(own).items() if name.startswith("WAYPOST_")}
    _check(settings, added)
    apps = list(settings.get("INSTALLED_APPS", ()))
    installed = {app.partition(".apps.")[0] for app in apps}
    settings.update(
        added,
        INSTALLED_APPS=apps + [app for app in (*NEEDED_APPS, "waypost") if app not in installed],
        DATABASES={**settings.get("DATABASES", {}), "default": dict(own.DATABASES["default"])},
    )
    for name in ("REDIS_URL", "DATABASE_IS_PRIVATE", "REDIS_IS_PRIVATE", "EXPORTS_TRACES"):
        settings.setdefault(name, getattr(own, name))


def _check(settings: dict[str, Any], added: dict[str, Any]) -> None:
    from django.conf import global_settings

    if settings.get("DATABASES", {}).get("default"):
        raise ImproperlyConfigured(
            'The default database must be the one that Waypost uses. Take "default" out of DATABASES, '
            f"and name that PostgreSQL database in DATABASE_URL, or leave it unset for the private one. {OTHER_WAY}"
        )
    for name, value in AGREED.items():
        if settings.get(name, getattr(global_settings, name)) != value:
            raise ImproperlyConfigured(f"Waypost needs the setting {name} = {value!r}. {OTHER_WAY}")
    for name, value in added.items():
        if settings.get(name, value) != value:
            raise ImproperlyConfigured(f"Set {name} in the environment or in .env, where all of Waypost reads it.")
