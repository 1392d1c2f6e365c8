from django.apps import AppConfig
from django.conf import settings


class TelemetryConfig(AppConfig):
    name = "waypost.telemetry"

    def ready(self) -> None:
        if settings.EXPORTS_TRACES:
            from runs import handlers
            from waypost.telemetry.exporting import Exporter

            handlers.sweeps.append(Exporter().keep_running)
