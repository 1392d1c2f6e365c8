"""Makes many runs quickly, by copying in SQL the rows of a real one."""

from django.db import transaction
from django.db.models import DateTimeField, Field, Model, UUIDField

from waypost.approvals.models import Request
from waypost.runs.database import sql
from waypost.runs.models import Event, Run, Step, Wait
from waypost.tools.models import Effect


def clone(run_id: str, count: int) -> None:
    """Each copy is 10 ms older than the last.

    A copy can be resumed only if it has no finished step and no request: both are bound to the run's id.
    """
    with transaction.atomic():
        sql.rows(
            "CREATE TEMPORARY TABLE copies AS SELECT gen_random_uuid() AS new_id, n FROM generate_series(1, %s) AS n",
            [count],
        )
        for model in (Run, Step, Wait, Event, Effect, Request):
            sql.rows(_copy(model, "id" if model is Run else "run_id"), [run_id])
        sql.rows("DROP TABLE copies")


def _copy(model: type[Model], link: str) -> str:
    table = model._meta.db_table
    fields = [field for field in model._meta.concrete_fields if field.column != "id" or isinstance(field, UUIDField)]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    terms = ", ".join("new_id" if field.column == link else _term(field) for field in fields)
    return f"INSERT INTO {table} ({columns}) SELECT {terms} FROM copies, {table} WHERE {link} = %s ORDER BY n DESC, id"


def _term(field: Field) -> str:
    if field.primary_key:
        return "gen_random_uuid()"
    return f'"{field.column}"' + " - n * interval '10 ms'" * isinstance(field, DateTimeField)
