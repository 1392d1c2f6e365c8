"""Makes many waiting runs quickly, by copying in SQL the rows of one that a worker parked."""

from django.db import connection, transaction
from django.db.models import Model

from runs.models import Event, Run, Step, Wait


def clone(run_id: str, count: int) -> None:
    """The run must have no finished step, since a checkpoint's digest is bound to its run."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(
            "CREATE TEMPORARY TABLE copies ON COMMIT DROP AS "
            "SELECT gen_random_uuid() AS new_id FROM generate_series(1, %s) ORDER BY 1",
            [count],
        )
        cursor.execute(_copy(Run, "id"), [run_id])
        for model in (Step, Wait, Event):
            cursor.execute(_copy(model, "run_id"), [run_id])
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")


def _copy(model: type[Model], link: str) -> str:
    table = model._meta.db_table
    columns = ", ".join(
        f'"{field.column}"' for field in model._meta.concrete_fields if field.column not in ("id", link)
    )
    return f"""
        INSERT INTO {table} ({link}, {columns})
        SELECT new_id, {columns} FROM copies, {table} WHERE {link} = %s ORDER BY new_id, id
    """
