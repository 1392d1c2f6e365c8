"""Settings for traces and logs."""

from typing import Any

from django.core.exceptions import ImproperlyConfigured

from waypost.runs.conf import environment as env

LOG_FORMATS = {"plain": "waypost.telemetry.logs.Plain", "json": "waypost.telemetry.logs.Json"}


def exports_traces() -> bool:
    """Only to an address that somebody gave: never to OpenTelemetry's default one."""
    if env.text("OTEL_SDK_DISABLED").lower() == "true" or "otlp" not in env.names("OTEL_TRACES_EXPORTER", "otlp"):
        return False
    if not (name := _first_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")):
        return False
    env.url(name, ("http", "https"), "http://HOST:4318")
    protocol = _first_set("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol and env.text(protocol) != "http/protobuf":
        raise ImproperlyConfigured(
            f"{protocol} is {env.text(protocol)!r}, but Waypost sends traces only as http/protobuf. "
            "Use the collector's HTTP port, or set OTEL_TRACES_EXPORTER=none."
        )
    return True


def _first_set(*names: str) -> str:
    return next(filter(env.text, names), "")


def log_formatter() -> dict[str, Any]:
    chosen = env.text("WAYPOST_LOG_FORMAT", "plain")
    if chosen not in LOG_FORMATS:
        raise ImproperlyConfigured(f"WAYPOST_LOG_FORMAT must be plain or json, not {chosen!r}.")
    return {"()": LOG_FORMATS[chosen]}
