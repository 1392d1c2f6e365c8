"""Strikes secret values out of text and plain JSON. Importable before Django is set up."""

import html
import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, pairwise
from os.path import commonprefix
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "••••••"
# A shorter value turns up in honest data by chance.
SHORTEST = 8
# What stands where a value was shortened: an ellipsis, or the digest in a long key, which is masked with it.
CUT_AFTER = re.compile(r"(?=…|\.\.\.)|!\w+:[0-9a-f]{32}")
# A text this long may be an excerpt that ends without either.
EXCERPT = 100
CUT_BEFORE = ("…", "...")
RESERVED_IN_KEYS = re.compile("[\\[\\]%!\x00-\x1f\ud800-\udfff]")

SECRET_NAME = re.compile(
    r"(^|_)(KEYS?|APIKEY|TOKEN|SECRETS?|CREDENTIALS?|HEADERS|PASS|DSN|WEBHOOK)(_|$)|PASS(WORD|WD|PHRASE)|_(PWD|AUTH)$"
)
URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)([^/\s]+)(?=@)")
CREDENTIALS = (
    URL_PASSWORD,
    re.compile(r"(://)([\w.~%-]{20,})(?=[:@][^/\s]*@|@)"),  # A token in the place of the user.
    re.compile(r"(\b(?:Bearer|Basic) )((?=\d|[\w.~+/=-]+[\dA-Z=])[\w.~+/=-]{12,})"),
    re.compile(r"(\bwp_[0-9a-f]{10}_)([0-9a-f]+)"),
    re.compile(
        r"([?&][\w-]{0,40}(?:key|token|secret|password|signature|sig)=)([^&\s\"']*[^&\s\"').,;])", re.IGNORECASE
    ),
)


def escaped_for_key(text: str) -> str:
    return RESERVED_IN_KEYS.sub(lambda match: f"%{ord(match.group()):02X};", text)


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


SPELLINGS: tuple[Callable[[str], str], ...] = (
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: repr(text)[1:-1],
    lambda text: repr(text + '"')[1:-2],  # Inside a longer text, where its apostrophes are escaped.
    lambda text: repr(_bytes(text))[2:-1],
    lambda text: quote(_bytes(text)),
    lambda text: quote(_bytes(text), safe=""),
    lambda text: quote_plus(_bytes(text)),
    lambda text: " ".join(text.split()),
    html.escape,
    escaped_for_key,
)


def forms_of(value: str) -> set[str]:
    """Spelled up to twice over, as in the repr of a JSON body."""
    if re.fullmatch(r"[1-9][0-9]{0,30}", value):
        return {value, f"{int(value):,}"}
    if re.fullmatch(r"[\w.-]+", value, re.ASCII):
        return {value}
    once = {value, *(spell(value) for spell in SPELLINGS)}
    return once | {spell(form) for form in once for spell in SPELLINGS}


class Mask:
    """Some secret values, in the forms in which they are likely to be quoted."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values: set[str] = set()
        self._unread: list[str] = []
        self._short: set[tuple[int, str]] = set()
        # The forms by their first and their last characters, so that many values cost no more than a few.
        self._by_edge: dict[str, set[str]] = {}
        # Of the forms, those that are shorter than an edge.
        self._beginnings: set[str] = set()
        self._longest = SHORTEST
        self._lock = threading.RLock()
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        with self._lock:
            self._unread += (new := set(values) - self.values - {""})
            self.values |= new

    def __bool__(self) -> bool:
        return bool(self.values)

    def text(self, text: str, shortest: int = SHORTEST, mask: str = MASK) -> str:
        if not self.values or len(text) < min(shortest, SHORTEST):
            return text
        return _struck(text, self._spans(text, shortest), 0, len(text), mask)

    def pieces(self, pieces: list[str]) -> list[str]:
        """Masks them as one text. The mask stands in the piece where its secret begins."""
        spans = self._spans(text := "".join(pieces))
        borders = pairwise(accumulate(map(len, pieces), initial=0))
        return [_struck(text, spans, start, end, MASK) for start, end in borders]

    @property
    def longest(self) -> int:
        with self._lock:
            self._read_forms()
            return self._longest

    def settled(self, text: str) -> int:
        """How much of a text that is still being written can be shown. The rest may turn out to be a secret."""
        if not self.values:
            return len(text)
        with self._lock:
            starts = range(max(len(text) - self.longest + 1, 0), len(text))
            cut = next((start for start in starts if self._begins_one(text[start:])), len(text))
        return next((start for start, end in self._spans(text) if start < cut < end), cut)

    def _begins_one(self, text: str) -> bool:
        forms = self._by_edge.get(text[:SHORTEST], ())
        return text in self._beginnings or any(form != text and form.startswith(text) for form in forms)

    def _spans(self, text: str, shortest: int = SHORTEST) -> list[tuple[int, int]]:
        """All places are found first, lest masking one value leave a part of another that overlaps it."""
        with self._lock:
            self._read_forms()
            places = sorted(self._places(text, shortest))
        spans: list[tuple[int, int]] = []
        for start, end in places:
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(spans[-1][1], end)
            else:
                spans.append((start, end))
        return spans

    def data(self, value: Any, shortest: int = SHORTEST) -> Any:
        """In the names, text and numbers of a plain JSON value."""
        if not self.values:
            return value
        if isinstance(value, dict):
            found: dict[Any, Any] = {}
            for name, item in value.items():
                shown = self.data(name, max(shortest, SHORTEST))
                found[f"{shown} ({len(found) + 1})" if shown in found else shown] = self.data(item, shortest)
            return found
        if isinstance(value, list | tuple):
            return [self.data(item, shortest) for item in value]
        if isinstance(value, bytes):
            return self.text(value.decode(errors="surrogateescape"), shortest).encode(errors="surrogateescape")
        if isinstance(value, str | int | float) and not isinstance(value, bool):
            text = self.text(str(value), shortest)
            return value if text == str(value) else text
        return value

    def _read_forms(self) -> None:
        while self._unread:
            value = self._unread.pop()
            # A program's output is logged line by line, and with it any private key that it prints.
            lines = {line for line in map(str.strip, value.splitlines()) if len(line) >= SHORTEST}
            for form in (forms_of(value) | lines) - {""}:
                if min(len(value), len(form)) < SHORTEST:
                    self._short.add((min(len(value), len(form)), form))
                else:
                    self._by_edge.setdefault(form[:SHORTEST], set()).add(form)
                    self._by_edge.setdefault(form[-SHORTEST:], set()).add(form)
                    self._beginnings.update(form[:length] for length in range(1, SHORTEST))
                    self._longest = max(self._longest, len(form))

    def _places(self, text: str, shortest: int) -> Iterator[tuple[int, int]]:
        for length, form in self._short:
            if length >= shortest:
                yield from ((start, start + len(form)) for start in _starts(text, form))
        edges = self._by_edge
        if len(edges) <= 100:
            starts = [start for edge in edges for start in _starts(text, edge)]
        else:
            starts = [start for start in range(len(text)) if text[start : start + SHORTEST] in edges]
        for start in starts:
            end = start + SHORTEST
            for form in edges[text[start:end]]:
                head = _in_common(form, text[start : start + len(form)])
                if head == len(form):
                    yield start, start + head
                elif head >= SHORTEST and (cut := _end_of_cut(text, start + head)):
                    yield start, cut
                tail = _in_common(form[::-1], text[max(end - len(form), 0) : end][::-1])
                if tail >= SHORTEST and text.endswith(CUT_BEFORE, 0, end - tail):
                    yield end - tail, end


def _struck(text: str, spans: list[tuple[int, int]], done: int, until: int, mask: str) -> str:
    """That part of the text, without what the spans cover."""
    parts = []
    for start, end in spans:
        if start < until and end > done:
            parts += [text[done:start], mask] if start >= done else []
            done = end
    return "".join([*parts, text[done:until]])


def _in_common(form: str, text: str) -> int:
    """How many characters both start with."""
    return len(form) if form == text else len(commonprefix([form, text]))  # noqa: RUF071


def _end_of_cut(text: str, place: int) -> int:
    """Zero unless something was left out at this place."""
    if place == len(text):
        return place if place >= EXCERPT else 0
    # The value may itself go on with the first character of the mark.
    mark = CUT_AFTER.match(text, place) or CUT_AFTER.match(text, place - 1)
    return mark.end() if mark else 0


def _starts(text: str, part: str) -> Iterator[int]:
    start = -1
    while (start := text.find(part, start + 1)) >= 0:
        yield start


def diagnostic(text: str, mask: str = MASK) -> str:
    """Masks the secrets of this process's environment, and whatever has the shape of a credential."""
    text = of_environment().text(text, mask=mask)
    for shape in CREDENTIALS:
        text = shape.sub(rf"\1{mask}", text)
    return text


def of_environment() -> Mask:
    return _of_environment(tuple(os.environb.items()))


def secrets_of_environment() -> set[str]:
    return {value for value in of_environment().values if len(value) >= SHORTEST}


@lru_cache(maxsize=1)
def _of_environment(variables: tuple[tuple[bytes, bytes], ...]) -> Mask:
    found = []
    for name, value in ((os.fsdecode(name).upper(), os.fsdecode(value).strip()) for name, value in variables):
        if SECRET_NAME.search(name):
            found.append(value)
        if name.endswith("HEADERS"):
            found += re.findall(r"[=:] *([^,\n]+)", value)
        passwords = [match[2] for match in URL_PASSWORD.finditer(value)]
        found += [*passwords, *map(unquote, passwords)]
    return Mask(found)
