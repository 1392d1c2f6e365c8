import json
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from runs import clock, prepared
from runs.text import clean, clean_json

Entry = dict[str, Any]

APPEND = """
INSERT INTO runs_event (run_id, at, kind, key, actor, data)
SELECT run, statement_timestamp() + %(offset)s, kind, key, actor, data
FROM jsonb_to_recordset(%(entries)s::jsonb) AS entry (run uuid, kind text, key text, actor text, data jsonb)"""


def build(run_id: UUID | None, kind: str, key: str = "", /, *, actor: str = "", **data: Any) -> Entry:
    return {"run": run_id and str(run_id), "kind": kind, "key": key, "actor": clean(actor), "data": clean_json(data)}


def log(run_id: UUID | None, kind: str, key: str = "", /, *, actor: str = "", **data: Any) -> None:
    log_all([build(run_id, kind, key, actor=actor, **data)])


def log_all(entries: Iterable[Entry]) -> None:
    prepared.rows(APPEND, {"offset": clock.offset, "entries": json.dumps(list(entries))})
