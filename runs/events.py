from typing import Any
from uuid import UUID

from runs import clock
from runs.models import Event
from runs.text import clean, clean_json


def build(run_id: UUID | None, kind: str, key: str = "", /, *, actor: str = "", **data: Any) -> Event:
    return Event(run_id=run_id, at=clock.expression(), kind=kind, key=key, actor=clean(actor), data=clean_json(data))


def log(run_id: UUID | None, kind: str, key: str = "", /, *, actor: str = "", **data: Any) -> None:
    build(run_id, kind, key, actor=actor, **data).save()
