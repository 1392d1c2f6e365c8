import os
from typing import Any

from django.apps import AppConfig
from django.apps import apps as installed_apps
from django.conf import settings
from django.db import router
from django.db.models.signals import post_migrate, post_save

DEMO_PASSWORD = "demo_password"
EXAMPLE = "waypost.examples.reconcile"


class WaypostConfig(AppConfig):
    name = "waypost"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from waypost import wiring
        from waypost.checks import project
        from waypost.runs.declarations import registry

        project.register()
        if not hasattr(settings, "WAYPOST_STANDALONE"):  # The check says what to do.
            return
        wiring.connect()
        post_migrate.connect(_add_defaults, sender=self)
        post_save.connect(_revoke_if_deactivated, sender=settings.AUTH_USER_MODEL)
        registry.built_in_modules.append("waypost.checks.probe")
        if settings.WAYPOST_STANDALONE and not settings.WAYPOST_AGENTS:
            registry.built_in_modules.append(EXAMPLE)
        # The demo's runs and rules outlast it, so every process of that home needs their code.
        if settings.WAYPOST_STANDALONE and os.path.isfile(settings.WAYPOST_HOME / DEMO_PASSWORD):
            registry.built_in_modules.append("waypost.examples.showcase")


def _revoke_if_deactivated(instance: Any, created: bool, **_: Any) -> None:
    """By a signal, since a host project deactivates people on pages of its own."""
    if not created and not instance.is_active:
        from waypost.api import tokens

        tokens.revoke_all(instance)


def _add_defaults(using: str, apps: Any = installed_apps, **_: Any) -> None:
    from waypost.approvals.roles import GROUPS

    rows = [("waypost.RetryPolicy", "default"), ("waypost.BudgetPolicy", "default")]
    for label, name in rows + [("auth.Group", group) for group in GROUPS.values()]:
        try:
            model = apps.get_model(label)
        except LookupError:  # Only some other app was migrated.
            return
        if router.allow_migrate_model(using, model):
            model.objects.using(using).get_or_create(name=name)
