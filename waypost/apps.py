from django.apps import AppConfig


class WaypostConfig(AppConfig):
    name = "waypost"

    def ready(self) -> None:
        from runs import registry

        registry.built_in_modules += ["waypost.checks.probe", "waypost.examples.reconcile"]
