from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from waypost.tools.secrets import Secret


@dataclass(frozen=True)
class Location:
    """How an MCP server is reached: as a program to start, or at an address."""

    command: Sequence[str | Secret]
    env: dict[str, str | Secret]
    cwd: str | Path | None
    url: str | Secret | None
    headers: dict[str, str | Secret]
