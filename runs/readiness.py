"""Says what is missing when Waypost is called from a program that has not set it up."""

from django.core.exceptions import ImproperlyConfigured

ADVICE = (
    'In a script, first set DJANGO_SETTINGS_MODULE to "waypost.config.settings" and call django.setup(). '
    "In a Django project of your own, end its settings with waypost.extend_settings(globals())."
)


def require_settings() -> None:
    from django.conf import settings

    if not hasattr(settings, "WAYPOST_HOME"):
        raise ImproperlyConfigured(f"Waypost's apps are installed without its settings. {ADVICE}")


def require_django(what: str) -> None:
    from django.apps import apps

    if not (apps.models_ready and apps.is_installed("waypost")):
        raise ImproperlyConfigured(f"{what} needs Django set up with Waypost's apps and settings. {ADVICE}")
