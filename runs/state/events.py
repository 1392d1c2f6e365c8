import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from waypost.runs.database import clock, prepared
from waypost.runs.masking import diagnostic
from waypost.runs.text import clean, clean_json

Entry = dict[str, Any]

DIAGNOSTICS = ("detail", "error", "why", "traceback")

APPEND = """
INSERT INTO waypost_event (run_id, at, kind, key, actor, data)
SELECT run, statement_timestamp() + %(offset)s, kind, key, actor, data
FROM jsonb_to_recordset(%(entries)s::jsonb) AS entry (run uuid, kind text, key text, actor text, data jsonb)"""
ALONG = f"WITH event AS ({APPEND}) " % {"offset": "%s", "entries": "%s"}

_held: ContextVar[list[Entry] | None] = ContextVar("held_events", default=None)


def build(run_id: UUID | None, kind: str, key: str = "", /, *, actor: str = "", **data: Any) -> Entry:
    data |= {name: diagnostic(text) for name in DIAGNOSTICS if (text := data.get(name)) and isinstance(text, str)}
    return {"run": run_id and str(run_id), "kind": kind, "key": key, "actor": clean(actor), "data": clean_json(data)}


def log(run_id: UUID | None, kind: str, key: str = "", /, *, actor: str = "", **data: Any) -> None:
    log_all([build(run_id, kind, key, actor=actor, **data)])


def log_all(entries: Iterable[Entry]) -> None:
    if (held := _held.get()) is not None:
        held.extend(entries)
    else:
        prepared.rows(APPEND, {"offset": clock.offset, "entries": json.dumps(list(entries))})


def along(entry: Entry) -> prepared.Along:
    """Has the statement that makes a change write its event too."""
    if (held := _held.get()) is not None:
        held.append(entry)
        return prepared.ALONE
    return prepared.Along(ALONG, (clock.offset, json.dumps([entry])))


@contextmanager
def together() -> Iterator[None]:
    """Writes the events of a stretch of one transaction in one statement. No savepoint in it may be rolled back."""
    token = _held.set(held := list[Entry]())
    try:
        yield
    finally:
        _held.reset(token)
    if held:
        log_all(held)
