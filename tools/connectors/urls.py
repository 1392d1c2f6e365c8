"""Keeps requests under a base URL."""

import re
from collections.abc import Iterable
from urllib.parse import SplitResult, quote, unquote, urlsplit

import idna

from waypost.runs.errors import DoNotRetry

PORTS = {"http": 80, "https": 443}
# Servers and proxies read these in different ways.
AMBIGUOUS = re.compile(r"[\x00-\x1f\x7f\\]")
MOST_DECODINGS = 4


def ascii_domain(domain: str) -> str:
    """Raises UnicodeError. Python's own codec follows IDNA 2003, which turns straße into strasse, another's name."""
    return domain if domain.isascii() else idna.encode(domain, uts46=True).decode()


def origin(parts: SplitResult) -> tuple[str, str, int | None]:
    return parts.scheme, ascii_domain(parts.hostname or ""), parts.port or PORTS.get(parts.scheme)


def is_web_address(url: str) -> bool:
    """With no credentials in it, which belong in the environment."""
    try:
        parts = urlsplit(url)
        return parts.scheme in PORTS and all(origin(parts)) and "@" not in parts.netloc and not AMBIGUOUS.search(url)
    except ValueError:
        return False


def is_base(url: str) -> bool:
    return is_web_address(url) and not re.search(r"[?#\s]", url) and is_under(url, url)


def is_under(base: str, url: str) -> bool:
    if not is_web_address(url):
        return False
    home, target = urlsplit(base), urlsplit(url)
    inside = f"{target.path}/".startswith(f"{home.path.rstrip('/')}/")
    return origin(home) == origin(target) and inside and not _climbs(target.path)


def _climbs(path: str) -> bool:
    """Whether any server that decodes it, once or again, could take it to lead upwards."""
    for _ in range(MOST_DECODINGS):
        if AMBIGUOUS.search(path) or any(re.fullmatch(r"\.[. ]*(;.*)?", part) for part in path.split("/")):
            return True
        if path == (path := unquote(path)):
            return False
    return True


def build(base: str, path: str, segments: Iterable[object]) -> str:
    """`path` is relative to the base, or a whole URL under it. Each of `segments` becomes exactly one segment."""
    if not isinstance(path, str):
        raise DoNotRetry(f"A path must be text, not {path!r:.60}.")
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]*://|//", path):
        url = path
    else:
        url = base + path if not path or path.startswith("?") else f"{base.rstrip('/')}/{path.lstrip('/')}"
    url, mark, query = url.partition("#")[0].partition("?")
    for segment in segments:
        if segment is None or not (text := quote(str(segment), safe="", errors="replace")):
            raise DoNotRetry(f"A segment of the path under {path!r:.100} is empty.")
        url = f"{url.rstrip('/')}/{text}"
    if not is_under(base, url := url + mark + query):
        raise DoNotRetry(f"The address {url.removeprefix(base)!r:.200} is not under the connector's base URL.")
    return url
