"""Whether SQL writes, as far as its text tells."""

import re
from typing import Any

from psycopg.sql import Composable

WRITES = re.compile(
    r"(?:^|;)(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*"
    r"(?:(?P<rows>INSERT|UPDATE|DELETE|MERGE|REPLACE)|TRUNCATE|CALL|DO|ALTER|DROP|CREATE(?!\s+TEMP)|GRANT|REVOKE"
    r"|COPY\s+[^\s(]+\s*(?:\([^)]*\)\s*)?FROM"
    r"|WITH\b.*\b(?:INSERT\s+INTO|DELETE\s+FROM|UPDATE\s+\S+(?:\s+\S+){0,2}\s+SET))\b",
    re.IGNORECASE | re.DOTALL,
)
# Comments and literals, which may hold any words. A quoted name may hold a quote.
NOT_CODE = re.compile(
    r"""(?P<name>"[^"]*"|`[^`]*`)|--[^\n]*|/\*.*?\*/|\b[eE]'(?:[^'\\]|\\.|'')*+'|'[^']*'|(?P<tag>\$\w*\$).*?(?P=tag)""",
    re.DOTALL,
)


def text_of(statement: object, link: Any) -> str:
    if isinstance(statement, Composable):
        return statement.as_string(link)
    if parts := getattr(statement, "strings", None):  # A template string
        return "x".join(parts)
    return statement.decode(errors="replace") if isinstance(statement, bytes) else str(statement)


def code_of(text: str) -> str:
    return NOT_CODE.sub(lambda found: found["name"] or " ", text)


def write_in(text: str) -> re.Match[str] | None:
    return WRITES.search(text) and WRITES.search(code_of(text))


def is_all_or_nothing(write: re.Match[str]) -> bool:
    """A procedure may commit a part before it fails, and so may one statement of several."""
    return ";" not in write.string.rstrip().rstrip(";") and not write[0].upper().endswith(("CALL", "DO"))
