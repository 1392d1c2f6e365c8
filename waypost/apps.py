import os

from django.apps import AppConfig
from django.conf import settings

DEMO_PASSWORD = "demo_password"


class WaypostConfig(AppConfig):
    name = "waypost"

    def ready(self) -> None:
        from runs import readiness, registry

        readiness.require_settings()
        registry.built_in_modules += ["waypost.checks.probe", "waypost.examples.reconcile"]
        # The demo's runs and rules outlast it, so every process of that home needs their code.
        if os.path.isfile(settings.WAYPOST_HOME / DEMO_PASSWORD):
            registry.built_in_modules.append("waypost.examples.showcase")
