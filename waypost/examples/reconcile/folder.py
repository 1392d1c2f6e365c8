"""The folder of invoices: which files it holds, and their bytes."""

import hashlib
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from .errors import BadInput

MAX_BYTES = 20_000_000


@dataclass(frozen=True)
class Listing:
    files: list[str]
    folders: list[str]


def scan(inbox: Path, *, ignore: list[Path]) -> Listing:
    """List the inbox in code-point order, without hidden entries or the files in `ignore`."""
    try:
        names = sorted(name for name in os.listdir(inbox) if not name.startswith("."))
    except OSError as error:
        raise BadInput(f"Cannot list the inbox {inbox}: {error.strerror}.") from error
    ignored = {os.path.realpath(path) for path in ignore}
    listing = Listing(files=[], folders=[])
    for name in names:
        if os.path.realpath(inbox / name) not in ignored:
            group = listing.folders if os.path.isdir(inbox / name) else listing.files
            group.append(_escape(name))
    return listing


def read(inbox: Path, name: str) -> bytes:
    path = inbox / _unescape(name)
    try:
        # Opening a named pipe would wait for ever.
        if not stat.S_ISREG(path.stat().st_mode):
            raise BadInput("It is not a regular file.")
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"It cannot be read: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise BadInput(f"It is larger than the limit of {MAX_BYTES // 1_000_000} MB.")
    return content


def fingerprint(inbox: Path, name: str) -> str:
    """The hash of a file's content or, if it has none to read, the reason."""
    try:
        return hashlib.sha256(read(inbox, name)).hexdigest()
    except BadInput as error:
        return str(error)


def _escape(name: str) -> str:
    """Spell as \\xNN the bytes of a name that a page or a CSV cell cannot hold."""
    unprintable = r"[\\\x00-\x1f\x7f\udc80-\udcff]"
    return re.sub(unprintable, lambda found: f"\\x{os.fsencode(found[0])[0]:02x}", name)


def _unescape(name: str) -> str:
    raw = re.sub(rb"\\x([0-9a-f]{2})", lambda found: bytes([int(found[1], 16)]), os.fsencode(name))
    return os.fsdecode(raw)
