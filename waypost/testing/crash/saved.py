"""The reference of a crash test in a file, with which a later release is compared."""

import json
from pathlib import Path
from typing import Any

from waypost.runs.errors import Refused, describe

FORMAT = 1
FIELDS = {"agent": str, "outcome": dict, "not_compared": list, "ignore": list}


def require_writable(path: Path) -> None:
    """Before the test, which takes minutes."""
    if path.is_dir() or not path.parent.is_dir():
        raise Refused(
            f"The reference cannot be saved as {path}: {'that is a' if path.is_dir() else 'there is no such'} folder."
        )


def write(path: Path, reference: dict[str, Any]) -> None:
    """Sorted and indented, so that version control shows what a release has changed."""
    try:
        path.write_text(json.dumps({"format": FORMAT} | reference, indent=2, sort_keys=True) + "\n")
    except OSError as error:
        raise Refused(f"The reference cannot be saved as {path}: {describe(error)}") from None


def read(path: Path, agent: str) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Refused(f"The saved reference {path} cannot be read: {describe(error)}") from None
    is_ours = isinstance(found, dict) and found.get("format") == FORMAT
    if not is_ours or not all(isinstance(found.get(name), kind) for name, kind in FIELDS.items()):
        raise Refused(f"{path} is not a reference that `crashtest --save` wrote.")
    if found["agent"] != agent:
        raise Refused(f"{path} is the reference of {found['agent']}, not of {agent}.")
    return found
