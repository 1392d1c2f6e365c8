"""Credentials by the name of their environment variable, and their removal from whatever comes back."""

import base64
import json
import os
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any
from urllib.parse import quote, quote_plus

from waypost.runs.declarations.parameters import MASK
from waypost.tools.values import AccountRefused

VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")
# A shorter value turns up in honest data by chance, so it is masked in errors only.
SHORTEST_IN_DATA = 8


@dataclass(frozen=True)
class Secret:
    """The value of an environment variable, read at each call. `prefix` goes before it, as in "Bearer "."""

    variable: str
    _: KW_ONLY
    prefix: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.variable, str) or not VARIABLE.fullmatch(self.variable):
            raise ValueError('Secret takes the name of an environment variable, as in Secret("CRM_TOKEN").')


class Redactor:
    """Reads the secrets of one call, and so knows what to mask."""

    def __init__(self) -> None:
        self._forms: set[str] = set()

    def reveal(self, value: str | Secret) -> str:
        if not isinstance(value, Secret):
            return value
        if not (found := os.environ.get(value.variable, "").strip()):
            raise AccountRefused(f"The environment variable {value.variable} is not set on the worker.")
        self.hide(found)
        return value.prefix + found

    def reveal_all(self, values: Mapping[str, str | Secret]) -> dict[str, str]:
        return {name: self.reveal(value) for name, value in values.items()}

    def hide(self, value: str) -> None:
        """Also in the spellings in which a server is likely to echo it."""
        in_json, raw = json.dumps(value)[1:-1], value.encode(errors="replace")
        escaped = (in_json, in_json.replace("/", "\\/"), repr(value)[1:-1], repr(raw)[2:-1])
        self._forms |= {value, *escaped, quote(raw), quote(raw, safe=""), quote_plus(raw)} - {""}

    def basic(self, user: str | Secret, password: str | Secret) -> str:
        token = base64.b64encode(f"{self.reveal(user)}:{self.reveal(password)}".encode()).decode()
        self.hide(token)
        return f"Basic {token}"

    def text(self, text: str, shortest: int = 1) -> str:
        for form in self._longest_first(shortest):
            text = text.replace(form, MASK)
        return text

    def data(self, value: Any) -> Any:
        if isinstance(value, bytes):
            for form in self._longest_first(SHORTEST_IN_DATA):
                value = value.replace(form.encode(errors="replace"), MASK.encode())
        if isinstance(value, dict):
            return {self.data(name): self.data(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.data(item) for item in value]
        return self.text(value, SHORTEST_IN_DATA) if isinstance(value, str) else value

    def _longest_first(self, shortest: int) -> list[str]:
        return sorted((form for form in self._forms if len(form) >= shortest), key=len, reverse=True)
