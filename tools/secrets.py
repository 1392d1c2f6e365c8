"""Credentials by the name of their environment variable, and their removal from whatever comes back."""

import base64
import os
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from waypost.runs.masking import Mask
from waypost.tools.values import AccountRefused

VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")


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
        self._mask = Mask()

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
        self._mask.add([value])

    def basic(self, user: str | Secret, password: str | Secret) -> str:
        token = base64.b64encode(f"{self.reveal(user)}:{self.reveal(password)}".encode()).decode()
        self.hide(token)
        return f"Basic {token}"

    def text(self, text: str) -> str:
        """For errors, in which a value of any length is masked."""
        return self._mask.text(text, shortest=1)

    def data(self, value: Any) -> Any:
        return self._mask.data(value)
