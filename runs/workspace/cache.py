"""This host's folders. Each has a name of its own and is locked while a pass has it, so none is ever shared.

A folder gets its index when a pass puts it away, and loses it when one takes it. So what a killed worker left has none,
and is removed. A frozen worker still holds its lock, and its successor gets another folder.
"""

import fcntl
import json
import logging
import os
import re
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from django.conf import settings

from waypost.runs import conf, limits
from waypost.runs.workspace import disk
from waypost.runs.workspace.folder import FILES, Folder

INDEX = "index"
# Nothing else in the cache's folder is touched.
PREFIX = "run-"
ANY_FOLDER = f"{PREFIX}{'[0-9a-f]' * 32}-*"
# In JSON: the start of a string that is a path in any such folder, of any host.
ANY_PATH = re.compile(rf'(?<!\\)"/[^"\\]*/{PREFIX}[0-9a-f]{{32}}-\w+/{FILES}(?=(/[^"\\]*)?")'.encode())
KEPT_SECONDS = conf.DAY
# Many systems keep /tmp in memory, where a write through mmap changes none of a file's times.
ON_DISK = "/var/tmp"

logger = logging.getLogger(__name__)


def _root() -> Path:
    temporary = ON_DISK if not os.environ.get("TMPDIR") and os.access(ON_DISK, os.W_OK) else tempfile.gettempdir()
    root = Path(settings.WAYPOST_WORKSPACE_DIR or Path(temporary, f"waypost-workspaces-{os.geteuid()}"))
    root.mkdir(0o700, parents=True, exist_ok=True)
    owners, mode = {root.lstat().st_uid, root.stat().st_uid}, root.stat().st_mode
    if owners - {os.geteuid(), 0} or (mode & stat.S_IWOTH and not mode & stat.S_ISVTX):
        raise PermissionError(f"{root} belongs to another user, or anybody may change it")
    return root.resolve()


def _boot_time() -> float:
    import psutil  # Not at the top, where every command would pay for it.

    return psutil.boot_time()


def _own(pattern: str) -> list[Path]:
    found = []
    for home in _root().glob(pattern):
        with suppress(FileNotFoundError):
            found += [home] * (home.lstat().st_uid == os.geteuid())
    return found


def _lock(home: Path) -> Folder | None:
    try:
        descriptor = os.open(home, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        home.lstat()
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError | FileNotFoundError):
            return None
        raise
    return Folder(home, descriptor)


def new(run_id: UUID) -> Folder:
    # Until it is locked, another process may take it for a killed worker's.
    while not (folder := _lock(Path(tempfile.mkdtemp(prefix=f"{PREFIX}{run_id.hex}-", dir=_root())))):
        continue
    return folder


def take(run_id: UUID) -> Folder:
    for folder in filter(None, map(_lock, _own(f"{PREFIX}{run_id.hex}-*"))):
        with suppress(OSError, ValueError):
            index = folder.home / INDEX
            booted, tree, stamps = json.loads(index.read_text().partition("\n")[2])
            index.unlink()
            # After a power cut, a file may have its stamp and not its content.
            if abs(booted - _boot_time()) < 5:
                folder.tree, folder.stamps = tree, {path: tuple(stamp) for path, stamp in stamps.items()}
                return folder
        discard(folder)
    return new(run_id)


def put_away(folder: Folder) -> None:
    try:
        state = json.dumps([_boot_time(), folder.tree, folder.stamps])
        (folder.home / INDEX).write_text(f"{folder.bytes_on_disk()}\n{state}")
    except (OSError, disk.Unstorable):
        return discard(folder)
    _unlock(folder)


def discard(folder: Folder) -> None:
    try:
        for name in sorted(os.listdir(folder.descriptor), key=lambda name: name != INDEX):
            disk.remove(folder.descriptor, name)
        folder.home.rmdir()
    except (OSError, RecursionError) as error:
        logger.warning("The workspace in %s could not be removed: %s", folder.home, error)
    finally:
        _unlock(folder)


def _unlock(folder: Folder) -> None:
    """Closing alone would leave it locked by a process that a call has forked."""
    fcntl.flock(folder.descriptor, fcntl.LOCK_UN)
    os.close(folder.descriptor)


def trim(ended: UUID | None = None) -> None:
    """Removes what killed workers left, the folders of a run that has ended, and the oldest of those over the bound."""
    room, oldest = settings.WAYPOST_WORKSPACE_CACHE_MB * limits.MEGABYTE, time.time() - KEPT_SECONDS
    for (since, size), home in sorted(((_put_away_at(home), home) for home in _own(ANY_FOLDER)), reverse=True):
        if since > oldest and size <= room and not (ended and ended.hex in home.name):
            room -= size
        elif folder := _lock(home):
            (discard if _put_away_at(home)[0] == since else _unlock)(folder)


def _put_away_at(home: Path) -> tuple[float, int]:
    """With its size. Zeros if it has no index."""
    try:
        with (home / INDEX).open() as index:
            return os.fstat(index.fileno()).st_mtime, int(index.readline())
    except (OSError, ValueError):
        return 0, 0
