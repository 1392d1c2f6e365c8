"""Statements on the path of every run, which PostgreSQL plans once per connection.

Building a query with the ORM and planning it anew costs several times more than running it. A prepared statement
lives in the server's session, so behind a pooler such as PgBouncer the same statements are sent unprepared.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Model
from django.db.models.expressions import DatabaseDefault, RawSQL

from waypost.runs.database import sql

M = TypeVar("M", bound=Model)

# A command that runs a statement once gains nothing by preparing it.
UNPREPARED_RUNS = 1
CURSORS = "waypost_cursors"


def rows(statement: str, values: Any = None) -> list[tuple[Any, ...]]:
    """The server binds the values, so a cast must name any type that it cannot infer."""
    database: Any = connections[DEFAULT_DB_ALIAS]
    if database.queries_logged:
        # Django's log can only show a statement whose values were filled in here.
        return sql.rows(statement, values)
    with database.wrap_database_errors:
        if database.connection is None and (pool := database.pool) and not pool.closed:
            # Straight from the pool, without the set-up that Django repeats for each connection that it takes.
            link = pool.getconn()
            try:
                return _run(database, link, statement, values)
            finally:
                pool.putconn(link)
        database.close_if_health_check_failed()
        database.ensure_connection()
        return _run(database, database.connection, statement, values)


def _run(database: Any, link: psycopg.Connection[Any], statement: str, values: Any) -> list[tuple[Any, ...]]:
    # A cursor keeps its converters for as long as it is given the very same string, so each statement has its own.
    idle, statement = _idle_cursors(link), sys.intern(statement)
    cursor = idle.pop(statement, None) or psycopg.Cursor(link)
    database.make_cursor(cursor).execute(statement, values)
    found = cursor.fetchall() if cursor.rownumber is not None else []
    if cursor.pgresult:
        cursor.pgresult.clear()
    idle[statement] = cursor
    return found


def _idle_cursors(link: psycopg.Connection[Any]) -> dict[str, psycopg.Cursor[Any]]:
    if CURSORS not in vars(link):
        # Django's own cursors bind on the client, and never prepare whatever this says.
        link.prepare_threshold = UNPREPARED_RUNS if _is_direct(link) else None
    return vars(link).setdefault(CURSORS, {})


def _is_direct(link: psycopg.Connection[Any]) -> bool:
    """A pooler greets its clients with a made-up process id, since any server process may serve them later."""
    return link.execute("SELECT pg_backend_pid()").fetchone() == (link.info.backend_pid,)


def exists(model: type[Model], condition: str, values: Any) -> bool:
    return rows(f"SELECT EXISTS (SELECT FROM {model._meta.db_table} WHERE {condition})", values)[0][0]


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
    """Like `save`, with no signals, for a row that has its primary key or whose key nobody needs."""
    given = {field: getattr(row, field.attname) for field in row._meta.concrete_fields}
    names, terms, values = _terms(
        {field: value for field, value in given.items() if not isinstance(value, DatabaseDefault | None)}
    )
    rows(f"INSERT INTO {row._meta.db_table} ({', '.join(names)}) VALUES ({', '.join(terms)})", values)
    row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS


def update(row: Model, changes: dict[str, Any]) -> None:
    """Writes these fields to the database and to `row`. A value may be `clock.expression()`."""
    names, terms, values = _terms({row._meta.get_field(name): value for name, value in changes.items()})
    assignments = ", ".join(f"{name} = {term}" for name, term in zip(names, terms, strict=True))
    rows(f"UPDATE {row._meta.db_table} SET {assignments} WHERE id = %s", [*values, row.pk])
    for name, value in changes.items():
        if isinstance(value, RawSQL):
            # The database computed it, so it is loaded if anyone asks.
            vars(row).pop(name, None)
        else:
            setattr(row, name, value)


def _terms(given: dict[Any, Any]) -> tuple[list[str], list[str], list[Any]]:
    """The columns, the SQL for each one's value, and the values to bind."""
    database = connections[DEFAULT_DB_ALIAS]
    terms, values = [], []
    for field, value in given.items():
        if isinstance(value, RawSQL):
            terms.append(value.sql)
            values += value.params
        else:
            terms.append("%s")
            values.append(field.get_db_prep_save(value, database))
    return [f'"{field.column}"' for field in given], terms, values
