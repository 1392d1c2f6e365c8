from django.apps import AppConfig
from django.conf import settings

from runs import readiness


class TelemetryConfig(AppConfig):
    name = "waypost.telemetry"

    def ready(self) -> None:
        readiness.require_settings()
        if settings.EXPORTS_TRACES:
            from runs import handlers
            from waypost.telemetry.exporting import Exporter

            handlers.sweeps.append(Exporter().keep_running)
