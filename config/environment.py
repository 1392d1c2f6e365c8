"""What only a standalone installation takes from its environment. A refusal never quotes a value that may be secret."""

import io
import json
import os
import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from dotenv.parser import parse_stream
from environ import Env

from waypost.runs.conf import STORAGE
from waypost.runs.conf import environment as env


def load_file() -> None:
    named = env.text("WAYPOST_ENV_FILE")
    if named or os.path.isfile(".env"):
        for name, value in _read(Path(named or ".env")).items():
            os.environ.setdefault(name, value)


def _read(path: Path) -> dict[str, str]:
    try:
        entries = list(parse_stream(io.StringIO(path.read_text(encoding="utf-8-sig"))))
    except OSError as error:
        raise ImproperlyConfigured(f"The settings file {path} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise ImproperlyConfigured(f"The settings file {path} is not UTF-8 text. Save it as UTF-8.") from None
    for name, value, (written, first_line), is_bad in entries:
        if is_bad or (name and value is None) or "\0" in written:
            line = first_line + written.removesuffix(written.lstrip()).count("\n")
            raise ImproperlyConfigured(f"Line {line} of the settings file {path} is not of the form NAME=value.")
    return {entry.key: entry.value or "" for entry in entries if entry.key}


def mail(folder: Path) -> dict[str, Any]:
    if address := env.url("EMAIL_URL", tuple(Env.EMAIL_SCHEMES), "smtp+tls://USER:PASSWORD@HOST:587"):
        config = Env.email_url_config(address)
        if path := config.get("EMAIL_FILE_PATH"):
            config["EMAIL_FILE_PATH"] = os.path.abspath(path)
        return {key: value for key, value in config.items() if key.startswith("EMAIL_") and value is not None}
    return {"EMAIL_BACKEND": "django.core.mail.backends.filebased.EmailBackend", "EMAIL_FILE_PATH": str(folder)}


def storage() -> dict[str, Any]:
    backend, written = env.text("WAYPOST_STORAGE"), env.text("WAYPOST_STORAGE_OPTIONS")
    if not (backend or written):
        return {}
    if not re.fullmatch(r"\w+(\.\w+)+", backend):
        raise ImproperlyConfigured("WAYPOST_STORAGE must name a class, such as storages.backends.s3.S3Storage.")
    try:
        options = json.loads(written or "{}")
    except ValueError:
        options = None
    if not isinstance(options, dict):
        raise ImproperlyConfigured('WAYPOST_STORAGE_OPTIONS must be a JSON object, such as {"bucket_name": "files"}.')
    # Each process has a working directory of its own.
    if backend.endswith(".FileSystemStorage") and not os.path.isabs(str(options.get("location"))):
        raise ImproperlyConfigured(
            'WAYPOST_STORAGE_OPTIONS must give an absolute path, as in {"location": "/srv/files"}.'
        )
    return {STORAGE: {"BACKEND": backend, "OPTIONS": options}}


def single_sign_on() -> tuple[str, list[IPv4Network | IPv6Network]]:
    header, proxies = env.text("WAYPOST_SSO_HEADER"), env.names("WAYPOST_SSO_PROXIES")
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
