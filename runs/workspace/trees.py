"""The list of a workspace's paths, named by its digest. The empty digest is the tree with no paths.

A tree is a blob that names up to 256 pages, and a path's checksum picks its page. So a change of one file stores one
page and the tree, whatever the shape of the folders, and two trees are compared by the pages in which they differ.
"""

import os
import re
import stat
import zlib
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple
from uuid import UUID

from waypost.runs import codec
from waypost.runs.workspace import contents

EMPTY = ""
# A page's number and its SHA-256.
ROW_BYTES = 33
BOOKKEEPING = re.compile(r"(^|/)\.git/(objects(/|\Z)|logs(/|\Z)|index\Z)")


class Entry(NamedTuple):
    mode: int
    size: int = 0
    # In nanoseconds. Only a file has one, for tools such as make.
    modified: int = 0
    # A file's digest, or where a link points.
    content: str = ""

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_small_file(self) -> bool:
        return self.is_file and self.size <= contents.SMALL_BYTES

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class Change(NamedTuple):
    before: str
    after: str


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def is_gits(path: str) -> bool:
    return "/.git/" in f"/{path}/"


def is_gits_bookkeeping(path: str) -> bool:
    """What differs between any two clones of the same commits. Refs, hooks and settings are not among it."""
    return BOOKKEEPING.search(path) is not None


def readable(path: str) -> str:
    """A name is any bytes."""
    return os.fsencode(path).decode(errors="backslashreplace").replace("\n", "\\n")


def entries(tree: str, paths: Collection[str] | None = None) -> dict[str, Entry]:
    """All of them, or those of these paths that it has."""
    pages = _pages(tree)
    if paths is None:
        return _read(pages.values())
    found = _read(pages[number] for number in set(map(_page_of, paths)) & pages.keys())
    return {path: found[path] for path in paths if path in found}


def differences(before: str, after: str) -> dict[str, tuple[Entry | None, Entry | None]]:
    if before == after:
        return {}
    ours, theirs = set(_pages(before).values()), set(_pages(after).values())
    old, new = _read(ours - theirs), _read(theirs - ours)
    return {path: (old.get(path), new.get(path)) for path in old.keys() | new.keys() if old.get(path) != new.get(path)}


@lru_cache(maxsize=64)
def fingerprint(tree: str) -> str:
    """The same for two trees that differ only in when their files were written, and in git's bookkeeping."""
    kept = {path: one._replace(modified=0) for path, one in entries(tree).items() if not is_gits_bookkeeping(path)}
    return codec.digest(_page(kept))


def updated(batch: contents.Batch, tree: str, updates: Mapping[str, Entry | None]) -> str:
    """Stores a tree with those paths set or removed, after the contents that wait in the batch."""
    pages = _pages(tree)
    touched: dict[int, dict[str, Entry]] = {_page_of(path): {} for path in updates}
    for path, entry in {**_read(pages.pop(number) for number in touched.keys() & pages.keys()), **updates}.items():
        if entry:
            touched[_page_of(path)][path] = entry
    pages |= {number: batch.add(zlib.compress(_page(page))) for number, page in touched.items() if page}
    digest = batch.add(b"".join(bytes([n]) + bytes.fromhex(pages[n]) for n in sorted(pages))) if pages else EMPTY
    batch.flush()
    return digest


def applied(run_id: UUID, tree: str, change: Change) -> str:
    """The tree with a change that may have been made to another. Where both have changed a path, the change wins."""
    if tree == change.before:
        return change.after
    ours, theirs = entries(tree), entries(change.after)
    wanted: dict[str, Entry | None] = dict(ours)
    for path, (_, new) in differences(*change).items():
        wanted[path] = new
        while new and (path := parent_of(path)) and not _is_folder(wanted.get(path)):
            wanted[path] = theirs[path]
    for path in sorted(wanted):
        if parent_of(path) and not _is_folder(wanted.get(parent_of(path))):
            wanted[path] = None
    return updated(contents.Batch(run_id), tree, {path: one for path, one in wanted.items() if one != ours.get(path)})


def keep(run_id: UUID, tree: str, besides: str = EMPTY) -> None:
    """Has a run hold another's tree. With `besides`, only the files in which it differs from that one."""
    if tree:
        new = (entry for _, entry in differences(besides, tree).values() if entry and entry.is_file)
        lists = dict.fromkeys([tree, *_pages(tree).values()], 0)
        contents.keep(run_id, lists | {entry.content: entry.size for entry in new})


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.is_folder


def _page_of(path: str) -> int:
    return zlib.crc32(os.fsencode(path)) & 0xFF


def _pages(tree: str) -> dict[int, str]:
    data = contents.read([tree])[tree] if tree else b""
    return {data[at]: data[at + 1 : at + ROW_BYTES].hex() for at in range(0, len(data), ROW_BYTES)}


def _page(page: Mapping[str, Entry]) -> bytes:
    """NUL is the one byte that neither a name nor a link can hold."""
    rows = (f"{path}\0{one.mode} {one.size} {one.modified} {one.content}\0" for path, one in page.items())
    return b"".join(sorted(map(os.fsencode, rows)))


def _read(pages: Iterable[str]) -> dict[str, Entry]:
    found = {}
    for data in contents.read(list(pages)).values():
        fields = os.fsdecode(zlib.decompress(data)).split("\0")
        for path, row in zip(fields[:-1:2], fields[1::2], strict=True):
            mode, size, modified, content = row.split(" ", 3)
            found[path] = Entry(int(mode), int(size), int(modified), content)
    return found
