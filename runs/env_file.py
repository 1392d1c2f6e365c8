"""Reads `.env` into the environment. A refusal never quotes the file, since any line may hold a secret."""

import os
import re
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from waypost.runs.environment import text

ASSIGNMENT = re.compile(r"(?:export\s+)?([A-Za-z0-9_]+)\s*=(.*)")
QUOTED = re.compile(r"""(?:'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*)")(?P<rest>.*)""")


def load() -> None:
    named = text("WAYPOST_ENV_FILE")
    if named or os.path.isfile(".env"):
        for name, value in _read(Path(named or ".env")).items():
            os.environ.setdefault(name, value)


def _read(path: Path) -> dict[str, str]:
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").split("\n")]
    except OSError as error:
        raise ImproperlyConfigured(f"The settings file {path} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise ImproperlyConfigured(f"The settings file {path} is not UTF-8 text. Save it as UTF-8.") from None
    values = {}
    for number, line in enumerate(lines, 1):
        if line and not line.startswith("#"):
            try:
                name, value = _assignment(line)
            except ValueError as error:
                raise ImproperlyConfigured(f"Line {number} of the settings file {path} {error}.") from None
            values[name] = value
    return values


def _assignment(line: str) -> tuple[str, str]:
    if "\0" in line:
        raise ValueError("holds a NUL character. Save the file as UTF-8")
    if not (found := ASSIGNMENT.fullmatch(line)):
        raise ValueError("is not of the form NAME=value, with a name of letters, digits and _")
    name, value = found.groups()
    if not value.lstrip().startswith(("'", '"')):
        return name, re.split(r"\s#", value)[0].strip()
    if not (quoted := QUOTED.fullmatch(value.lstrip())):
        raise ValueError("opens a quote and does not close it. A value takes one line")
    if quoted["rest"] and not re.match(r"\s+#", quoted["rest"]):
        raise ValueError("goes on after its closing quote")
    return name, quoted["single"] or re.sub(r'\\(["\\$])', r"\1", quoted["double"] or "")
