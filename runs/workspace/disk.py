"""Reaches a path one name at a time from an open folder, and never through a link, so nothing leads outside."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache, partial

from waypost.runs import limits
from waypost.runs.workspace import git_index

TO_LIST, TO_CHANGE = 0o500, 0o700
# Some file systems count in steps of two seconds.
LONGEST_TICK_SECONDS = 2.5
LARGEST_GIT_INDEX = 64 * limits.MEGABYTE

# A folder's mode. For anything else: mode, size, modification time, change time, inode and number of links.
Stamp = tuple[int, ...]


class Unstorable(Exception):
    """What a call left in the folder cannot be kept."""


def _open(parent: int, name: str, needs: int) -> tuple[int, int]:
    """Returns the descriptor, and the mode that it had before it was given the permissions that are needed."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | (os.O_DIRECTORY if needs & stat.S_IXUSR else os.O_NONBLOCK)
    try:
        descriptor = os.open(name, flags, dir_fd=parent)
        mode = os.fstat(descriptor).st_mode
    except PermissionError:
        mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
        os.chmod(name, stat.S_IMODE(mode) | needs, dir_fd=parent, follow_symlinks=False)
        return os.open(name, flags, dir_fd=parent), mode
    if mode & needs != needs:
        try:
            os.fchmod(descriptor, stat.S_IMODE(mode) | needs)
        except OSError:
            os.close(descriptor)
            raise
    return descriptor, mode


@contextmanager
def opened(parent: int, name: str, needs: int) -> Iterator[int]:
    """A folder, or with S_IRUSR a file. Permissions that it denies its owner are lent for that long."""
    descriptor, mode = _open(parent, name, needs)
    try:
        yield descriptor
    finally:
        _close(descriptor, mode if mode & needs != needs else None)


def set_mode(parent: int, name: str, mode: int) -> None:
    """Of a folder."""
    _close(_open(parent, name, TO_LIST)[0], mode)


def _close(descriptor: int, mode: int | None) -> None:
    try:
        if mode is not None:
            os.fchmod(descriptor, stat.S_IMODE(mode))
    finally:
        os.close(descriptor)


@contextmanager
def inside(top: int, path: str, needs: int) -> Iterator[int]:
    with ExitStack() as stack:
        for name in filter(None, path.split("/")):
            top = stack.enter_context(opened(top, name, needs))
        yield top


def stamp_of(status: os.stat_result) -> Stamp:
    if stat.S_ISDIR(mode := status.st_mode):
        return (mode,)
    return mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, status.st_nlink


def scan(top: int, known: dict[str, Stamp], is_left_out: Callable[[str], object]) -> dict[str, Stamp]:
    """Every path below. One that is known, or that git tracks, is never left out."""
    found: dict[str, Stamp] = {}

    def walk(folder: int, prefix: str, depth: int, repositories: dict[str, Callable[[], set[str]]]) -> None:
        with os.scandir(folder) as listing:
            listed = list(listing)
        if any(entry.name == ".git" for entry in listed):
            repositories = repositories | {prefix: cache(partial(_tracked_in, folder))}
        for entry in listed:
            path = prefix + entry.name
            if (
                path not in known
                and is_left_out(path)
                and not any(path.removeprefix(start) in tracked() for start, tracked in repositories.items())
            ):
                continue
            try:
                stamp = found[path] = stamp_of(entry.stat(follow_symlinks=False))
                if len(stamp) == 1:
                    if depth == limits.WORKSPACE_DEPTH:
                        raise Unstorable(f"its folders are nested over {depth} deep, in {path.partition('/')[0]!r}")
                    with opened(folder, entry.name, TO_LIST) as inner:
                        walk(inner, f"{path}/", depth + 1, repositories)
            except FileNotFoundError:
                continue
            except PermissionError as error:
                raise Unstorable(f"{path!r} belongs to another user, and cannot be read") from error

    walk(top, "", 0, {})
    return found


def _tracked_in(folder: int) -> set[str]:
    with suppress(OSError), opened(folder, ".git", TO_LIST) as git, opened(git, "index", stat.S_IRUSR) as index:
        return _with_folders(os.read(index, min(os.fstat(index).st_size, LARGEST_GIT_INDEX)))
    return set()


@lru_cache(maxsize=2)
def _with_folders(index: bytes) -> set[str]:
    paths = set(git_index.tracked(index))
    for path in list(paths):
        while (path := path.rpartition("/")[0]) and path not in paths:
            paths.add(path)
    return paths


def remove(parent: int, name: str) -> None:
    with suppress(FileNotFoundError):
        status = os.stat(name, dir_fd=parent, follow_symlinks=False)
        if not stat.S_ISDIR(status.st_mode):
            return os.unlink(name, dir_fd=parent)
        # What is mounted there is not ours.
        if status.st_dev == os.fstat(parent).st_dev:
            with opened(parent, name, TO_CHANGE) as folder:
                for inner in os.listdir(folder):
                    remove(folder, inner)
        os.rmdir(name, dir_fd=parent)


def await_tick(folder: int) -> None:
    """Returns once the file system's clock has moved. Until then, a file could change and keep its stamp."""

    def now() -> int:
        os.utime(folder)
        return os.fstat(folder).st_ctime_ns

    start, give_up = now(), time.monotonic() + LONGEST_TICK_SECONDS
    while now() == start:
        if time.monotonic() > give_up:
            raise OSError("The file system does not record when a file is changed")
        time.sleep(0.0005)
