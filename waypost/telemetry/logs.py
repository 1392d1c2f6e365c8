"""Log lines, plain or as JSON, with secrets struck out."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime
from typing import Any

from wrapt import wrap_function_wrapper

from waypost.runs import context
from waypost.runs.masking import diagnostic

HIDDEN = "[hidden]"


class Plain(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        return _masked(super().format(record), record)


class Json(Plain):
    """One object a line. `extra` fields are left out, since nobody has checked what they hold."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _masked(record.getMessage(), record),
            "pid": record.process,
        }
        if record.exc_info and record.exc_info[0]:
            line["exception"] = _masked(self.formatException(record.exc_info), record)
        return json.dumps(line | _whereabouts(record))


def dedicate_logging() -> None:
    """For a worker's own process. Other formatters know no secrets, and Django's default logging drops our lines."""
    if not (ours := logging.getLogger("waypost")).hasHandlers():
        logging.getLogger().addHandler(to_stderr := logging.StreamHandler())
        to_stderr.setFormatter(Plain())
        ours.setLevel(ours.level or logging.INFO)
    wrap_function_wrapper(logging.Handler, "handle", _handle_masked)


def _handle_masked(handle: Callable[..., Any], handler: logging.Handler, args: Any, kwargs: Any) -> Any:
    record = copy(args[0] if args else kwargs["record"])
    try:
        record.getMessage()
    except Exception:
        # `logging` would print them past every formatter.
        record.msg, record.args = "Arguments do not fit the message %r: %r", (record.msg, record.args)
    if isinstance(handler.formatter, Plain):
        return handle(record)
    with suppress(Exception):  # A `repr` that fails must not fail the caller.
        if (masked := _masked(said := record.getMessage(), record)) != said:
            record.msg, record.args = masked, ()
    if record.exc_info:
        record.exc_text = _masked(logging.Formatter().formatException(record.exc_info), record)
    return handle(record)


def _masked(text: str, record: logging.LogRecord) -> str:
    if (secrets := getattr(_run_of(record), "secrets", None)) is not None:
        text = secrets.text(text, mask=HIDDEN)
    return diagnostic(text, HIDDEN)


def _run_of(record: logging.LogRecord) -> Any:
    session = context.session()
    return getattr(record, "waypost_run", session.run if session else None)


def _whereabouts(record: logging.LogRecord) -> dict[str, Any]:
    run, place = _run_of(record), context.place()
    if run is None:
        return {}
    step: dict[str, Any] = {}
    if isinstance(place, context.InCall) and place.key:
        step = {"step": _masked(place.key, record), "attempt": place.attempt}
    return {"run": str(run.id), "agent": run.agent, "trace_id": run.tree_id.hex} | step
