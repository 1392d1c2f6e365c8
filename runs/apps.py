from typing import Any

from django.apps import AppConfig
from django.apps import apps as installed_apps
from django.db.models.signals import post_migrate, post_save


class RunsConfig(AppConfig):
    name = "runs"

    def ready(self) -> None:
        from runs import handlers, readiness
        from runs.budgets import charging, raising

        readiness.require_settings()
        handlers.sweeps.append(charging.settle_lost)
        post_save.connect(raising.policy_changed, sender=self.get_model("BudgetPolicy"))
        post_migrate.connect(_add_default_policies, sender=self)


def _add_default_policies(using: str, apps: Any = installed_apps, **_: Any) -> None:
    for name in ("RetryPolicy", "BudgetPolicy"):
        try:
            model = apps.get_model("runs", name)
        except LookupError:
            return
        model.objects.using(using).get_or_create(name="default")
