"""What differs between two trees of a workspace, a bounded part at a time and with secrets masked."""

import stat
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import Match, SequenceMatcher
from itertools import accumulate
from typing import Any, NamedTuple
from uuid import UUID

from waypost.runs import limits, masking
from waypost.runs.errors import StorageError
from waypost.runs.state import blobs, secrets
from waypost.runs.workspace import contents, git_index, trees
from waypost.runs.workspace.trees import Change, Entry

FILES_PER_PART, BYTES_PER_PART = 50, limits.MEGABYTE
LINES_PER_PAGE, CONTEXT_LINES = 2000, 3
UNREADABLE = (blobs.BlobDamaged, StorageError)
MOST_COMPARISONS = 3_000_000
NO_NEWLINE = " ⟨no newline at the end⟩"


class Line(NamedTuple):
    # "+", "-", " ", or "@" for the start of a hunk.
    sign: str
    text: str
    old: int | None = None
    new: int | None = None


@dataclass
class File:
    path: str
    # "added", "removed", "changed" or "unchanged".
    change: str
    notes: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)

    @property
    def added(self) -> int:
        return sum(line.sign == "+" for line in self.lines)

    @property
    def removed(self) -> int:
        return sum(line.sign == "-" for line in self.lines)

    @property
    def patch(self) -> list[str]:
        return [line.text if line.sign == "@" else line.sign + line.text for line in self.lines]


@dataclass
class Part:
    files: list[File]
    # Of all the paths that are listed: how many come before this part, and how many there are.
    start: int
    total: int
    # How many more are git's objects, index and logs.
    unlisted: int
    # How many more files a tool is given, which are as git checked them out.
    checked_out: int

    @property
    def end(self) -> int:
        return self.start + len(self.files)


class Diff:
    """Raises one of UNREADABLE. For files that a tool `is_given`, the unchanged ones follow, since they go out too."""

    def __init__(self, run_id: UUID, change: Change, *, is_given: bool = False) -> None:
        self._mask = secrets.mask(run_id)
        found = {path: sides for path, sides in trees.differences(*change).items() if _is_news(*sides)}
        parents = set(map(trees.parent_of, found))
        # A folder that comes or goes with its files goes without saying.
        self._sides = {path: sides for path, sides in found.items() if path not in parents or all(sides)}
        listed = (path for path in self._sides if not trees.is_gits_bookkeeping(path))
        self._paths = sorted(listed, key=lambda path: (trees.is_gits(path), path))
        self._unlisted = len(self._sides) - len(self._paths)
        self._unchanged: set[str] = set()
        self._checked_out = 0
        if is_given and change.before:
            first = trees.entries(change.before)
            same = {path for path in first.keys() - found.keys() if not (first[path].is_folder or trees.is_gits(path))}
            self._unchanged = same - _checked_out(first)
            self._checked_out = len(same) - len(self._unchanged)
            self._sides |= {path: (None, first[path]) for path in self._unchanged}
            self._paths += sorted(self._unchanged)

    def part(self, start: int = 0) -> Part:
        paths: list[str] = []
        small: list[Entry] = []
        for path in self._paths[start : start + FILES_PER_PART]:
            paths.append(path)
            small += [one for one in self._sides[path] if one and one.is_small_file]
            if sum(one.size for one in small) > BYTES_PER_PART:
                break
        data = contents.read({one.content for one in small})
        files = [self._file(path, data) for path in paths]
        return Part(files, start, len(self._paths), self._unlisted, self._checked_out)

    def files(self) -> Iterator[File]:
        start = 0
        while (part := self.part(start)).files:
            yield from part.files
            start = part.end

    def _file(self, path: str, data: dict[str, bytes]) -> File:
        old, new = self._sides[path]
        how = "unchanged" if path in self._unchanged else "changed" if old and new else "added" if new else "removed"
        shown = File(self._mask.text(trees.readable(path)), how)
        if old and new and old.mode != new.mode:
            shown.notes.append(f"Was {_kind(old)}, and is now {_kind(new)}.")
        elif (one := new or old) and (not one.is_file or (one.mode & 0o7111 and not (old and new))):
            shown.notes.append(f"{_kind(one).capitalize()}.")
        if old and new and old.content == new.content:
            return shown
        texts = [self._text(path, one, data) for one in (old, new)]
        for when, one, text in zip(("Before", "After"), (old, new), texts, strict=True):
            if one and text is None:
                why = "binary" if one.is_small_file else "too large to show"
                shown.notes.append(f"{when}: {one.size:,} bytes, {why}.")
        if path in self._unchanged:
            text = (texts[1] or "").replace("\r\n", "\n")
            shown.lines = [Line(" ", line, n, n) for n, line in enumerate(_split(text), 1)]
        elif texts[1] is not None:
            shown.lines = list(_lines(texts[0] or "", texts[1]))
        if not shown.lines and not shown.notes:
            shown.notes.append("Only a secret in it has changed." if old and new else "An empty file.")
        return shown

    def _text(self, path: str, entry: Entry | None, data: dict[str, bytes]) -> str | None:
        """Masked whole, since a secret may have several lines."""
        if entry is None or entry.is_folder:
            return ""
        if not entry.is_file:
            return self._mask.text(trees.readable(entry.content)) + "\n"
        if not entry.is_small_file or b"\0" in data[entry.content]:
            return None
        text = self._mask.text(data[entry.content].decode(errors="backslashreplace"))
        # Elsewhere, code that was given the shape of a credential would be hidden from its reviewer.
        return masking.diagnostic(text) if trees.is_gits(path) and "/hooks/" not in path else text


@dataclass
class Page:
    part: Part
    # Each with the lines of it that this page has.
    files: list[tuple[File, list[Line]]]
    is_first: bool
    # Where the next page starts: the number of a file, and of a line in its diff.
    next: tuple[int, int] | None


def page_or_damage(run_id: UUID, change: Change, query: Mapping[str, Any], *, is_given: bool) -> Page | str:
    """A long file goes on over several pages, so that a reviewer can read all of it."""
    typed = (str(query.get(name, "")) for name in ("files", "lines"))
    start, skipped = (int(text) if text.isdecimal() and len(text) < 10 else 0 for text in typed)
    try:
        part = Diff(run_id, change, is_given=is_given).part(start)
    except UNREADABLE as error:
        return str(error)
    page = Page(part, [], not start and not skipped, (part.end, 0) if part.end < part.total else None)
    room = LINES_PER_PAGE
    for number, file in enumerate(part.files, start):
        if page.files and len(file.lines) > room:
            page.next = number, 0
            break
        page.files.append((file, lines := file.lines[skipped : skipped + room]))
        if skipped + room < len(file.lines):
            page.next = number, skipped + room
            break
        room, skipped = room - len(lines), 0
    return page


def _checked_out(entries: dict[str, Entry]) -> set[str]:
    """The paths that git tracks, unless the step that checked them out went on to write them."""
    indexes = {path: one.content for path, one in entries.items() if one.is_file and f"/{path}".endswith("/.git/index")}
    data = contents.read(set(indexes.values()))
    seen = {
        path.removesuffix(".git/index") + name: status
        for path, digest in indexes.items()
        for name, status in git_index.tracked(data[digest]).items()
    }
    return {path for path, one in entries.items() if seen.get(path) == (one.size, one.modified)}


def _is_news(old: Entry | None, new: Entry | None) -> bool:
    return not (old and new and old._replace(modified=0) == new._replace(modified=0))


def _kind(entry: Entry) -> str:
    if stat.S_ISLNK(entry.mode):
        return "a symbolic link"
    return f"a {'folder' if entry.is_folder else 'file'} with mode {stat.S_IMODE(entry.mode):o}"


def _split(text: str) -> list[str]:
    *lines, last = text.split("\n")
    return [*lines, last + NO_NEWLINE] if last else lines


def _lines(before: str, after: str) -> Iterator[Line]:
    if all(text.count("\n") == text.count("\r\n") for text in (before, after)):
        before, after = before.replace("\r\n", "\n"), after.replace("\r\n", "\n")
    old, new = _split(before), _split(after)
    for hunk in _Matcher(old, new).get_grouped_opcodes(CONTEXT_LINES):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = hunk[0], hunk[-1]
        yield Line("@", f"@@ -{_span(old_start, old_end)} +{_span(new_start, new_end)} @@")
        for tag, i, i_end, j, j_end in hunk:
            if tag == "equal":
                yield from (Line(" ", old[n], n + 1, n - i + j + 1) for n in range(i, i_end))
            else:
                yield from (Line("-", old[n], old=n + 1) for n in range(i, i_end))
                yield from (Line("+", new[n], new=n + 1) for n in range(j, j_end))


class _Matcher(SequenceMatcher[str]):
    """It may take cubic time, so it has a budget. A stretch that it cannot afford is shown as replaced."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        # It looks at each place of a line in the new text, unless the line makes up over a hundredth of it.
        places = {line: count for line, count in Counter(new).items() if count <= len(new) // 100 + 1}
        self._costs = [0, *accumulate(1 + places.get(line, 0) for line in old)]
        self._left = MOST_COMPARISONS

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        if (cost := self._costs[-1 if ahi is None else ahi] - self._costs[alo]) > self._left:
            return Match(alo, blo, 0)
        self._left -= cost
        return super().find_longest_match(alo, ahi, blo, bhi)


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"
