"""A workspace on this host's disk, which knows the tree that it had and the stamp that each path had then."""

import os
import shutil
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NoReturn
from uuid import UUID

from django.conf import settings

from waypost.runs import limits
from waypost.runs.state import streaming
from waypost.runs.workspace import contents, disk, trees
from waypost.runs.workspace.disk import TO_CHANGE, TO_LIST, Stamp, Unstorable
from waypost.runs.workspace.trees import Entry, parent_of

FILES = "files"
# Equal to no stamp, so the next restore makes that path anew or removes it.
TO_REPLACE: Stamp = ()
NAMED = 5


def _nothing(path: str) -> bool:
    return False


@dataclass
class Folder:
    # The folder around it, by name and open.
    home: Path
    descriptor: int
    tree: str = trees.EMPTY
    stamps: dict[str, Stamp] = field(default_factory=dict)
    is_left_out: Callable[[str], object] = _nothing

    @property
    def path(self) -> Path:
        return self.home / FILES

    def restore(self, tree: str) -> None:
        """Makes it hold that tree and nothing else, but for what is left out. It is safe to repeat."""
        if not self._is_there():
            disk.remove(self.descriptor, FILES)
            os.mkdir(FILES, 0o700, dir_fd=self.descriptor)
        # tar, rsync and copytree pass this mode on. It is the folder around it that keeps others out.
        disk.set_mode(self.descriptor, FILES, 0o755)
        found = self._scan()
        if not (wrong := self._changed(found) | trees.differences(self.tree, tree).keys()):
            return
        wanted = trees.entries(tree, wrong)
        for parent, paths in _by_parent(wrong):
            # A folder that is not in the tree has gone with all that was in it.
            if parent not in wrong or (parent in wanted and wanted[parent].is_folder):
                self._clear(parent, paths, wanted, found)
        stamps = {path: stamp for path, stamp in found.items() if path not in wrong}
        for part in _in_batches(wanted):
            small = contents.read({one.content for one in part.values() if one.is_small_file})
            for parent, paths in _by_parent(part):
                with self._inside(parent, TO_CHANGE) as folder:
                    stamps |= {path: _make(folder, _name(path), part[path], small) for path in paths}
        disk.await_tick(self.descriptor)
        self.tree, self.stamps = tree, stamps

    def save(self, run_id: UUID, inspect: Callable[[bytes], None]) -> str:
        """Stores what has changed, and returns the tree. `inspect` is shown each small file. It is safe to repeat."""
        with suppress(FileExistsError):
            os.mkdir(FILES, 0o700, dir_fd=self.descriptor)
        if not self._is_there():
            raise Unstorable("the folder itself was replaced by a link or a file")
        found = self._scan()
        if not (changed := self._changed(found)):
            return self.tree
        _require_within_limits(found)
        # Whatever is written before the tick is in what is read after it, and whatever is written later shows.
        disk.await_tick(self.descriptor)
        batch = contents.Batch(run_id)
        updates: dict[str, Entry | None] = dict.fromkeys(changed)
        for parent, paths in _by_parent(changed & found.keys()):
            with suppress(FileNotFoundError), self._inside(parent, TO_LIST) as folder:
                for path in paths:
                    updates[path] = _store(folder, path, found[path], batch, inspect, self.path)
        tree = trees.updated(batch, self.tree, updates)
        # No other host would have a pipe, a socket, a second name for a file or a link by this folder's path, so the
        # next call here has none either.
        for path in changed & found.keys():
            if not (entry := updates[path]) or not (entry.is_folder or (entry.is_file and found[path][-1] == 1)):
                found[path] = TO_REPLACE
        self.tree, self.stamps = tree, found
        return tree

    def changed_paths(self) -> list[str]:
        return sorted(self._changed(self._scan()))

    def bytes_on_disk(self) -> int:
        """With what is left out, and a block for each path."""
        with self._inside("", TO_LIST) as top:
            return sum(4096 + _size(stamp) for stamp in disk.scan(top, {}, _nothing).values())

    def has_program_inside(self) -> bool:
        import psutil

        inside = f"{self.path}/"
        others = (one for one in psutil.process_iter(["cwd"]) if one.pid != os.getpid())
        return any(f"{one.info['cwd']}/".startswith(inside) for one in others)

    def _is_there(self) -> bool:
        try:
            return stat.S_ISDIR(os.stat(FILES, dir_fd=self.descriptor, follow_symlinks=False).st_mode)
        except FileNotFoundError:
            return False

    @contextmanager
    def _inside(self, path: str, needs: int) -> Iterator[int]:
        with disk.inside(self.descriptor, f"{FILES}/{path}", needs) as folder:
            yield folder

    def _scan(self) -> dict[str, Stamp]:
        with self._inside("", TO_LIST) as top:
            return disk.scan(top, self.stamps, self.is_left_out)

    def _changed(self, found: dict[str, Stamp]) -> set[str]:
        known = self.stamps
        if found == known:
            return set()
        return {path for path, stamp in found.items() if known.get(path) != stamp} | (known.keys() - found.keys())

    def _clear(self, parent: str, paths: list[str], wanted: dict[str, Entry], found: dict[str, Stamp]) -> None:
        """A file is never written in place, since it may be a hard link to one outside."""
        with suppress(FileNotFoundError), self._inside(parent, TO_CHANGE) as folder:
            for path in paths:
                if not (path in wanted and wanted[path].is_folder and len(found.get(path, ())) == 1):
                    disk.remove(folder, _name(path))


def export(tree: str, target: Path) -> int:
    """Into a new or empty folder, all at once. Returns the number of paths."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as home:
        folder = Folder(Path(home), os.open(home, os.O_RDONLY))
        try:
            folder.restore(tree)
        finally:
            os.close(folder.descriptor)
        folder.path.chmod(0o700)
        folder.path.rename(target)
    return len(folder.stamps)


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _size(stamp: Stamp) -> int:
    return stamp[1] if len(stamp) > 1 else 0


def _in_order(paths: Iterable[str]) -> list[str]:
    """Those of one folder together, and after that folder."""
    return sorted(paths, key=lambda path: path.rpartition("/"))


def _by_parent(paths: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    return ((parent, list(own)) for parent, own in groupby(_in_order(paths), parent_of))


def _in_batches(entries: dict[str, Entry]) -> Iterator[dict[str, Entry]]:
    part: dict[str, Entry] = {}
    size = 0
    for path in _in_order(entries):
        part[path] = entries[path]
        size += entries[path].size
        if size >= contents.BATCH_BYTES or len(part) >= contents.BATCH_FILES:
            yield part
            part, size = {}, 0
    yield part


def _make(folder: int, name: str, entry: Entry, small: dict[str, bytes]) -> Stamp:
    if entry.is_folder:
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=folder)
        disk.set_mode(folder, name, entry.mode)
    elif entry.is_file:
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
            if entry.is_small_file:
                file.write(small[entry.content])
            else:
                with streaming.open(entry.content) as stored:
                    shutil.copyfileobj(stored, file)
            file.flush()
            os.fchmod(file.fileno(), stat.S_IMODE(entry.mode))
            os.utime(file.fileno(), ns=(entry.modified, entry.modified))
    else:
        os.symlink(entry.content, name, dir_fd=folder)
    return disk.stamp_of(os.stat(name, dir_fd=folder, follow_symlinks=False))


def _store(
    folder: int, path: str, stamp: Stamp, batch: contents.Batch, inspect: Callable[[bytes], None], top: Path
) -> Entry | None:
    mode = stamp[0]
    try:
        if stat.S_ISLNK(mode):
            return Entry(stat.S_IFLNK, content=_portable(os.readlink(_name(path), dir_fd=folder), path, top))
        if not stat.S_ISREG(mode):
            return Entry(mode) if stat.S_ISDIR(mode) else None
        with disk.opened(folder, _name(path), stat.S_IRUSR) as held, open(held, "rb", closefd=False) as file:
            if stamp[1] <= contents.SMALL_BYTES and len(data := file.read(stamp[1] + 1)) <= stamp[1]:
                inspect(data)
                return Entry(mode, len(data), stamp[2], batch.add(data))
            digest, size = streaming.save(file, streaming.Keeper(batch.run_id))
            return Entry(mode, size, stamp[2], digest)
    except FileNotFoundError:
        return None
    except PermissionError as error:
        raise Unstorable(f"{path!r} belongs to another user, and cannot be read") from error


def _portable(target: str, link: str, top: Path) -> str:
    """A link into the folder must lead into each copy of it, and never from a tool's copy to the latest files."""
    if not f"{target}/".startswith(f"{top}/"):
        return target
    return "../" * link.count("/") + target.removeprefix(str(top)).lstrip("/") or "."


def _require_within_limits(found: dict[str, Stamp]) -> None:
    def refuse(amount: str, limit: int, largest: Iterable[str], setting: str) -> NoReturn:
        raise Unstorable(
            f"it has {amount}, and the limit is {limit:,}. The largest: {', '.join(largest)}. "
            f"Leave some out with @agent(workspace_exclude=[...]), or raise {setting}"
        )

    if len(found) > (most := settings.WAYPOST_WORKSPACE_MAX_FILES):
        counts = (f"{path} ({count:,})" for path, count in _largest(dict.fromkeys(found, 1)))
        refuse(f"{len(found):,} paths", most, counts, "WAYPOST_WORKSPACE_MAX_FILES")
    if (total := sum(map(_size, found.values())) / limits.MEGABYTE) > (most := settings.WAYPOST_WORKSPACE_MAX_MB):
        largest = _largest({path: _size(stamp) for path, stamp in found.items()})
        sizes = (f"{path} ({size / limits.MEGABYTE:,.1f} MB)" for path, size in largest)
        refuse(f"{total:,.1f} MB", most, sizes, "WAYPOST_WORKSPACE_MAX_MB")


def _largest(weights: dict[str, int]) -> list[tuple[str, int]]:
    """The heaviest of the top paths. A folder gives way to a path in it that makes up most of it."""
    totals: Counter[str] = Counter()
    for path, weight in weights.items():
        while path:
            totals[path] += weight
            path = parent_of(path)
    heir = {parent_of(path): path for path, total in totals.items() if 2 * total > totals[parent_of(path)] > 0}
    named = []
    for path, _ in Counter({path: total for path, total in totals.items() if "/" not in path}).most_common(NAMED):
        while path in heir:
            path = heir[path]
        named.append((trees.readable(path), totals[path]))
    return named
