"""The statements of every claim and step, which an executor's connections have PostgreSQL plan only once.

Building a query with the ORM and planning it anew costs several times more than running it. On any other connection,
and behind a pooler such as PgBouncer, the same statements are sent unprepared.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Self, TypeVar

import psycopg
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.utils import CursorDebugWrapper, CursorWrapper
from django.db.models import Model

from waypost.runs import conf

M = TypeVar("M", bound=Model)

# An executor that is being replaced, its replacement and their supervisor then stay under 30 together.
POOL_SIZE = 12


class PreparingConnection(psycopg.Connection[Any]):
    @classmethod
    def connect(cls, *arguments: Any, **options: Any) -> Self:
        link = super().connect(*arguments, **options)
        # A pooler greets its clients with a made-up process id, since any server process may serve them later.
        if link.execute("SELECT pg_backend_pid()").fetchone() == (link.info.backend_pid,):
            link.prepare_threshold = 1
        return link


def use_pool(size: int) -> None:
    """For an executor, before anything connects."""
    conf.dedicate_database(size)
    database: dict[str, Any] = settings.DATABASES[DEFAULT_DB_ALIAS]
    database["OPTIONS"]["pool"]["connection_class"] = PreparingConnection


def rows(statement: str, values: Any = None) -> list[tuple[Any, ...]]:
    """The server binds the values, so a cast must name any type that it cannot infer."""
    database: Any = connections[DEFAULT_DB_ALIAS]
    borrowed = database.connection is None
    database.ensure_connection()
    # Django's own cursors bind on the client, and never prepare.
    wrapper: Any = CursorDebugWrapper if database.queries_logged else CursorWrapper
    try:
        with database.wrap_database_errors, wrapper(psycopg.Cursor(database.connection), database) as cursor:
            cursor.execute(statement, values)
            return cursor.fetchall() if cursor.rownumber is not None else []
    finally:
        if borrowed and isinstance(database.connection, PreparingConnection):
            database.close()


def select(model: type[M], condition: str, values: Any = None, *, defer: tuple[str, ...] = ()) -> list[M]:
    """`condition` is all that follows WHERE."""
    found = rows(f"SELECT {columns(model, defer)} FROM {model._meta.db_table} WHERE {condition}", values)
    return [instance(model, row, defer) for row in found]


@cache
def columns(model: type[Model], defer: tuple[str, ...] = ()) -> str:
    """Never `*`: a prepared statement fails once a migration has changed the shape of its result."""
    return ", ".join(f'"{field.column}"' for field in model._meta.concrete_fields if field.name not in defer)


def instance(model: type[M], row: Sequence[Any], defer: tuple[str, ...] = ()) -> M:
    """From a row of `columns`."""
    names, converters = _layout(model, defer)
    values = list(row)
    for place, convert in converters:
        values[place] = convert(values[place], None, None)
    return model.from_db(DEFAULT_DB_ALIAS, names, values)


@cache
def _layout(model: type[Model], defer: tuple[str, ...]) -> tuple[list[str], list[tuple[int, Callable[..., Any]]]]:
    fields: list[Any] = [field for field in model._meta.concrete_fields if field.name not in defer]
    converters = [(place, field.from_db_value) for place, field in enumerate(fields) if hasattr(field, "from_db_value")]
    return [field.attname for field in fields], converters


def insert(row: Model) -> None:
    row.save(force_insert=True)
