import os
from typing import Any

from django.apps import AppConfig
from django.apps import apps as installed_apps
from django.conf import settings
from django.db.models.signals import post_migrate

DEMO_PASSWORD = "demo_password"


class WaypostConfig(AppConfig):
    name = "waypost"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from waypost import wiring
        from waypost.runs import readiness
        from waypost.runs.declarations import registry

        readiness.require_settings()
        wiring.connect()
        post_migrate.connect(_add_defaults, sender=self)
        registry.built_in_modules += ["waypost.checks.probe", "waypost.examples.reconcile"]
        # The demo's runs and rules outlast it, so every process of that home needs their code.
        if os.path.isfile(settings.WAYPOST_HOME / DEMO_PASSWORD):
            registry.built_in_modules.append("waypost.examples.showcase")


def _add_defaults(using: str, apps: Any = installed_apps, **_: Any) -> None:
    from waypost.approvals.roles import ROLES

    rows = [("waypost.RetryPolicy", "default"), ("waypost.BudgetPolicy", "default")]
    for label, name in rows + [("auth.Group", role) for role in ROLES]:
        try:
            model = apps.get_model(label)
        except LookupError:  # Only some other app was migrated.
            return
        model.objects.using(using).get_or_create(name=name)
