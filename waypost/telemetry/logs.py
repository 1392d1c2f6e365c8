"""Log lines, plain or as JSON, with secrets struck out."""

import json
import logging
import os
import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from waypost.runs import context

HIDDEN = "[hidden]"
SECRET_NAME = re.compile(r"(^|_)(KEY|TOKEN|SECRET|CREDENTIALS?|HEADERS)(_|$)|PASSWORD")
# A shorter value would match ordinary words.
SHORTEST_SECRET = 8
URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)([^/\s]+)(?=@)")
SECRET_SHAPES = (
    URL_PASSWORD,
    re.compile(r"(\b(?:Bearer|Basic) )((?=[\w.~+/=-]*[\dA-Z=])[\w.~+/=-]{12,})"),
    re.compile(r"(\bwp_[0-9a-f]{10}_)([0-9a-f]+)"),
    re.compile(r"([?&][\w-]{0,40}(?:key|token|secret|password|signature|sig)=)([^&\s\"']+)", re.IGNORECASE),
)


def _secrets() -> list[str]:
    found = {value for name, value in os.environ.items() if SECRET_NAME.search(name.upper())}
    passwords = {match[2] for value in os.environ.values() for match in URL_PASSWORD.finditer(value)}
    found |= passwords | set(map(unquote, passwords))
    return sorted((value for value in found if len(value) >= SHORTEST_SECRET), key=len, reverse=True)


class Plain(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._secrets = _secrets()

    def format(self, record: logging.LogRecord) -> str:
        return self.redacted(super().format(record))

    def redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        for shape in SECRET_SHAPES:
            text = shape.sub(rf"\1{HIDDEN}", text)
        return text


class Json(Plain):
    """One object a line. `extra` fields are left out, since nobody has checked what they hold."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self.redacted(record.getMessage()),
            "pid": record.process,
        }
        if record.exc_info and record.exc_info[0]:
            line["exception"] = self.redacted(self.formatException(record.exc_info))
        return json.dumps(line | _whereabouts(record))


def _whereabouts(record: logging.LogRecord) -> dict[str, Any]:
    session, place = context.session(), context.place()
    run = getattr(record, "waypost_run", session.run if session else None)
    if run is None:
        return {}
    step = {"step": place.key, "attempt": place.attempt} if isinstance(place, context.InCall) and place.key else {}
    return {"run": str(run.id), "agent": run.agent, "trace_id": run.tree_id.hex} | step
