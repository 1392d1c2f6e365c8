"""Which files a repository tracks. Git itself is not asked, since it would run the programs that its settings name."""

import os
import struct
from contextlib import suppress

HEADER_BYTES = 12
# Of a file's status: the seconds and nanoseconds of its modification time, and its size.
STATUS = struct.Struct(">8xII20xI")
# Of SHA-1 and SHA-256. Only the repository's settings say which, but only one fits the lengths of the names.
HASH_BYTES = (20, 32)
HAS_MORE_FLAGS, NAME_LENGTH = 0x4000, 0xFFF


def tracked(index: bytes) -> dict[str, tuple[int, int]]:
    """From the content of `.git/index`, each with the size and time that git last saw. Empty if it cannot be read."""
    for hash_bytes in HASH_BYTES if index.startswith(b"DIRC") else ():
        with suppress(ValueError, IndexError, struct.error):
            return _names(index, hash_bytes)
    return {}


def _names(index: bytes, hash_bytes: int) -> dict[str, tuple[int, int]]:
    version, count = int.from_bytes(index[4:8]), int.from_bytes(index[8:12])
    names, name, entry = {}, b"", HEADER_BYTES
    for _ in range(count):
        seconds, nanoseconds, size = STATUS.unpack_from(index, entry)
        at = entry + STATUS.size + hash_bytes
        flags = int.from_bytes(index[at : at + 2])
        at += 4 if flags & HAS_MORE_FLAGS else 2
        if version == 4:
            # A name starts as the one before it does, and no entry is padded.
            dropped, at = _number(index, at)
            name = name[: len(name) - dropped] + index[at : (end := index.index(0, at))]
            entry = end + 1
        else:
            name = index[at : (end := index.index(0, at))]
            entry = end + 8 - (end - entry) % 8
        if len(name) != flags & NAME_LENGTH:
            raise ValueError
        names[os.fsdecode(name)] = size, seconds * 10**9 + nanoseconds
    return names


def _number(index: bytes, at: int) -> tuple[int, int]:
    """With the place after it. Two bytes are enough for the length of a name."""
    if index[at] < 0x80:
        return index[at], at + 1
    return (index[at] - 0x7F) * 0x80 + index[at + 1], at + 2
