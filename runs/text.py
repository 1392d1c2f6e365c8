"""Makes any text fit for PostgreSQL, which refuses NUL and lone surrogates."""

import math
import re
from typing import Any

from waypost.runs import limits
from waypost.runs.errors import Refused

UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
CREDENTIALS_IN_URL = re.compile(
    r"(?<=://).*(?=@)"  # A password may hold any character.
    r"|(?<=[?#;])(?!api-version=[\w.-]+$).+"
    r"|(?<=/)(?:(?:sk|gsk|xai|hf|pplx|nvapi)[-_]|AIza)[\w-]{20,}(?=/|$)",
    re.DOTALL,
)


def clean(text: str, limit: int = 4000) -> str:
    return UNSTORABLE.sub(lambda match: f"\\u{ord(match.group()):04x}", shortened(text, limit))


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def clean_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {clean(str(key)): clean_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [clean_json(item) for item in value]
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return clean(str(value), 20_000)


def without_credentials(address: str) -> str:
    """The base URL of a service, with `***` for its user and password, its query, and a key in its path."""
    return CREDENTIALS_IN_URL.sub("***", address)


def require_label(text: object, what: str) -> str:
    """Checks a name or key that is stored and compared exactly as given."""
    if not isinstance(text, str) or not 0 < len(text) <= limits.NAME_CHARACTERS or UNSTORABLE.search(text):
        raise Refused(f"{what} must be text of 1 to {limits.NAME_CHARACTERS} characters, not {text!r:.60}.")
    return text


def sentence(text: str) -> str:
    text = text.strip()
    return text if text.endswith((".", "!", "?", "…")) else text + "."
