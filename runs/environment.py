"""Reads settings from the environment, and refuses bad ones by name. An empty value counts as unset."""

import math
import os
import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured
from environ import Env

DAY = 24 * 60 * 60.0
LONGEST_SECONDS = 36_500 * DAY  # Far beyond this, a deadline no longer fits in a timestamp.


class Timeouts(NamedTuple):
    lease: float
    tool: float
    step: float
    human: float
    run: float


def text(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def names(name: str, default: str = "") -> list[str]:
    return [item.strip() for item in text(name, default).split(",") if item.strip()]


def flag(name: str) -> bool:
    value = text(name, "false").lower()
    if value not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ImproperlyConfigured(f"{name} must be true or false, not {text(name)!r}.")
    return value in ("true", "yes", "on", "1")


def count(name: str) -> int | None:
    if not (value := text(name)):
        return None
    if not value.isdecimal() or int(value) < 1:
        raise ImproperlyConfigured(f"{name} must be a positive whole number, not {value!r}.")
    return int(value)


def seconds(name: str, default: float) -> float:
    try:
        value = float(text(name) or default)
    except ValueError:
        value = math.nan
    if not 0 < value <= LONGEST_SECONDS:
        raise ImproperlyConfigured(f"{name} must be a positive number of seconds, up to 100 years, not {text(name)!r}.")
    return value


def timeouts() -> Timeouts:
    lease = seconds("WAYPOST_LEASE_SECONDS", 15)
    tool = seconds("WAYPOST_TOOL_TIMEOUT_SECONDS", max(30, 2 * lease))
    step = seconds("WAYPOST_STEP_TIMEOUT_SECONDS", max(600, tool))
    human = seconds("WAYPOST_HUMAN_TIMEOUT_SECONDS", 7 * DAY)
    run = seconds("WAYPOST_RUN_TIMEOUT_SECONDS", 90 * DAY)
    for layer, value in (("TOOL", tool), ("HUMAN", human), ("RUN", run)):
        if value <= lease:
            raise ImproperlyConfigured(
                f"WAYPOST_{layer}_TIMEOUT_SECONDS ({value:g}) must be longer than WAYPOST_LEASE_SECONDS ({lease:g}), "
                "so that a dead worker is noticed first."
            )
    if step < tool:
        raise ImproperlyConfigured(
            f"WAYPOST_STEP_TIMEOUT_SECONDS ({step:g}) must be at least WAYPOST_TOOL_TIMEOUT_SECONDS ({tool:g})."
        )
    return Timeouts(lease, tool, step, human, run)


def url(name: str, schemes: tuple[str, ...], example: str) -> str:
    """The value is never echoed: it may hold a password."""
    if not (value := text(name)):
        return ""
    try:
        parts = urlsplit(value)
        if "," not in parts.netloc.rpartition("@")[2]:  # PostgreSQL accepts a list of hosts.
            _ = parts.port
        if parts.scheme in schemes:
            return value
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{name} must look like {example}, with special characters percent-encoded.")


def site(name: str, default: str) -> str:
    """An address that paths are appended to, and that is shown to people."""
    example = "https://waypost.example.com"
    address = url(name, ("http", "https"), example) or default
    if not urlsplit(address).hostname or any(mark in address for mark in "@?# \n"):
        raise ImproperlyConfigured(f"{name} must look like {example}, with no credentials or query.")
    return address.rstrip("/")


def database(address: str) -> dict[str, Any]:
    config = Env.db_url_config(address)
    if not config.get("NAME"):
        raise ImproperlyConfigured("DATABASE_URL must end in the name of a database, as in postgres://HOST/NAME.")
    # With the system's defaults, a connection over a cut link is given up only after hours.
    liveness = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 4, "tcp_user_timeout": 30_000}
    options = {"connect_timeout": 5, **liveness, **config.get("OPTIONS", {})}
    if size := count("WAYPOST_DB_POOL"):
        options["pool"] = {"min_size": 1, "max_size": size, "timeout": 10}
    return {**config, "OPTIONS": options, "CONN_MAX_AGE": 0, "DISABLE_SERVER_SIDE_CURSORS": True}


def mail(folder: Path) -> dict[str, Any]:
    if address := url("EMAIL_URL", tuple(Env.EMAIL_SCHEMES), "smtp+tls://USER:PASSWORD@HOST:587"):
        config = Env.email_url_config(address)
        if path := config.get("EMAIL_FILE_PATH"):
            config["EMAIL_FILE_PATH"] = os.path.abspath(path)
        return {key: value for key, value in config.items() if key.startswith("EMAIL_") and value is not None}
    return {"EMAIL_BACKEND": "django.core.mail.backends.filebased.EmailBackend", "EMAIL_FILE_PATH": str(folder)}


def single_sign_on() -> tuple[str, list[IPv4Network | IPv6Network]]:
    header, proxies = text("WAYPOST_SSO_HEADER"), names("WAYPOST_SSO_PROXIES")
    if bool(header) != bool(proxies):
        raise ImproperlyConfigured("Single sign-on needs both WAYPOST_SSO_HEADER and WAYPOST_SSO_PROXIES.")
    if header and not re.fullmatch("[A-Za-z][A-Za-z0-9-]*", header):
        raise ImproperlyConfigured(f"WAYPOST_SSO_HEADER must be a name such as X-Forwarded-User, not {header!r}.")
    try:
        networks = [ip_network(proxy) for proxy in proxies]
    except ValueError as error:
        raise ImproperlyConfigured(f"WAYPOST_SSO_PROXIES must list addresses or networks: {error}.") from None
    if any(network.prefixlen == 0 for network in networks):
        raise ImproperlyConfigured("WAYPOST_SSO_PROXIES names every address, which lets anyone sign in as anyone.")
    return header, networks
