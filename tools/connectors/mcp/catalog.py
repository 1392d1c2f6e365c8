"""A server's tools as they were when a developer pinned them: a file that is part of the code."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from waypost.runs import codec

FORMAT = 1


@dataclass(frozen=True)
class Entry:
    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None
    # What the server says of the tool. Admins see it; nothing acts on it.
    hints: dict[str, Any]

    @property
    def schemas(self) -> dict[str, Any]:
        return {"input": self.input_schema, "output": self.output_schema}

    @property
    def digest(self) -> str:
        return codec.digest(json.dumps(self.schemas, sort_keys=True).encode())[:32]

    def changes_to(self, other: "Entry") -> str:
        return "; ".join(list(codec.differences(self.schemas, other.schemas))[:3]) or "a value's type"


Catalog = dict[str, Entry]


def read(path: Path) -> Catalog:
    """Raises OSError or ValueError."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError(f"its format is {stored['format']!r}, and this version of Waypost reads {FORMAT}")
        return {fields["name"]: Entry(**fields) for fields in stored["tools"]}
    except (KeyError, TypeError):
        raise ValueError("it is not a catalog") from None


def write(path: Path, catalog: Catalog) -> None:
    stored = {"format": FORMAT, "tools": [vars(catalog[name]) for name in sorted(catalog)]}
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(json.dumps(stored, indent=2) + "\n", encoding="ascii")
    draft.replace(path)
