"""The most frequent statements, which a worker's connections have PostgreSQL plan only once.

Building a query with the ORM and planning it anew costs several times more than running it. On any other connection,
and behind a pooler such as PgBouncer, the same statements are sent unprepared.
"""

import re
import sys
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from itertools import count
from typing import Any, NamedTuple, Self, TypeVar

import psycopg
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.utils import CursorDebugWrapper, CursorWrapper
from django.db.models import Model
from django.db.models.expressions import RawSQL

from waypost.runs import conf

M = TypeVar("M", bound=Model)

# An executor that is being replaced, its replacement and their supervisor then stay under 30 together.
POOL_SIZE = 12
PLACEHOLDER = re.compile(r"%(?:\((\w+)\))?s|%%")


class Along(NamedTuple):
    """Another write, as a WITH clause, that takes no round trip of its own."""

    clause: str = ""
    values: tuple[Any, ...] = ()


ALONE = Along()


class _Cursor(psycopg.RawCursor[Any]):
    """psycopg numbers the placeholders of a statement anew each time, once it has over 50 values or 4,096 bytes."""

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        if params is None:
            return super().execute(query, **options)
        numbered, names = _numbered(query)
        return super().execute(numbered, [params[name] for name in names] if names else params, **options)


@lru_cache(maxsize=512)
def _numbered(statement: str) -> tuple[str, list[str]]:
    names, places = list(dict.fromkeys(filter(None, PLACEHOLDER.findall(statement)))), count(1)

    def number(found: re.Match[str]) -> str:
        return "%" if found[0] == "%%" else f"${names.index(found[1]) + 1 if found[1] else next(places)}"

    return PLACEHOLDER.sub(number, statement), names


def start_preparing(link: psycopg.Connection[Any]) -> None:
    # A pooler greets its clients with a made-up process id, since any server process may serve them later.
    if link.execute("SELECT pg_backend_pid()").fetchone() == (link.info.backend_pid,):
        link.prepare_threshold = 1


class PreparingConnection(psycopg.Connection[Any]):
    @classmethod
    def connect(cls, *arguments: Any, **options: Any) -> Self:
        link = super().connect(*arguments, **options)
        start_preparing(link)
        return link

    @cached_property
    def idle_cursors(self) -> dict[str, psycopg.Cursor[Any]]:
        """By statement: a cursor keeps its converters for as long as it is given the very same string."""
        return {}


# At most one. The pool hands its connections out in turn, but the one just used has its plans in the processor's cache.
_latest: dict[None, PreparingConnection] = {}


def use_pool(size: int) -> None:
    """For an executor, before anything connects."""
    conf.dedicate_database(size)
    database: dict[str, Any] = settings.DATABASES[DEFAULT_DB_ALIAS]
    database["OPTIONS"]["pool"]["connection_class"] = PreparingConnection


def rows(statement: str, values: Any = None) -> list[tuple[Any, ...]]:
    """The server binds the values, so a cast must name any type that it cannot infer."""
    database: Any = connections[DEFAULT_DB_ALIAS]
    with database.wrap_database_errors:
        pool = database.connection is None and database.pool
        if pool and pool.connection_class is PreparingConnection and not pool.closed:
            # Without the set-up that Django repeats for each connection that it takes.
            link = _latest.pop(None, None) or pool.getconn()
            try:
                found = _execute(database, link, statement, values)
            except BaseException:
                pool.putconn(link)
                raise
            # The last one free is never kept, since others may be waiting for it.
            if not pool.get_stats()["pool_available"] or _latest.setdefault(None, link) is not link:
                pool.putconn(link)
            return found
        database.close_if_health_check_failed()
        database.ensure_connection()
        return _execute(database, database.connection, statement, values)


def give_back_latest() -> None:
    """Many times a second, so that a transaction never waits long for it, and the pool can check and renew it."""
    if link := _latest.pop(None, None):
        database: Any = connections[DEFAULT_DB_ALIAS]
        database.pool.putconn(link)


def _execute(database: Any, link: psycopg.Connection[Any], statement: str, values: Any) -> list[tuple[Any, ...]]:
    idle, statement = link.idle_cursors if isinstance(link, PreparingConnection) else {}, sys.intern(statement)
    # Django's own cursors bind on the client, and never prepare.
    cursor = idle.pop(statement, None) or _Cursor(link)
    wrapper: Any = CursorDebugWrapper if database.queries_logged else CursorWrapper
    wrapper(cursor, database).execute(statement, values)
    found = cursor.fetchall() if cursor.rownumber is not None else []
    if cursor.pgresult:
        cursor.pgresult.clear()
    idle[statement] = cursor
    return found


def any_of(parameter: str, kind: str) -> str:
    """Hides the list from the planner, which would otherwise plan the statement anew for each that it is given."""
    return f"ANY((SELECT {parameter}::{kind}[])::{kind}[])"


def as_text(query: str) -> str:
    """An expression that changes with any value in the rows of that query, which have an `id`."""
    return f"(SELECT coalesce(string_agg(seen::text, '' ORDER BY id), '') FROM ({query}) AS seen)"


def insert(row: Model, along: Along = ALONE) -> None:
    """Of a row that has its key, and a value for every field."""
    database = connections[DEFAULT_DB_ALIAS]
    fields = [field for field in row._meta.concrete_fields if getattr(row, field.attname) is not None]
    names, places = ", ".join(f'"{field.column}"' for field in fields), ", ".join(["%s"] * len(fields))
    values = [field.get_db_prep_save(getattr(row, field.attname), database) for field in fields]
    rows(f"{along.clause}INSERT INTO {row._meta.db_table} ({names}) VALUES ({places})", [*along.values, *values])
    row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS


def update(row: Model, changes: dict[str, Any], along: Along = ALONE) -> None:
    """Writes these fields to the database and to `row`. A value may be `clock.expression()`."""
    assignments, values = [], []
    for name, value in changes.items():
        field: Any = row._meta.get_field(name)
        if isinstance(value, RawSQL):
            assignments.append(f'"{field.column}" = {value.sql}')
            values += value.params
            # The database computes it, so it is loaded if anyone asks.
            vars(row).pop(name, None)
        else:
            assignments.append(f'"{field.column}" = %s')
            values.append(field.get_db_prep_save(value, connections[DEFAULT_DB_ALIAS]))
            setattr(row, name, value)
    statement = f"{along.clause}UPDATE {row._meta.db_table} SET {', '.join(assignments)} WHERE id = %s"
    rows(statement, [*along.values, *values, row.pk])


def select(model: type[M], condition: str, values: Any = None, *, defer: tuple[str, ...] = ()) -> list[M]:
    """`condition` is all that follows WHERE."""
    found = rows(f"SELECT {columns(model, defer)} FROM {model._meta.db_table} WHERE {condition}", values)
    return [instance(model, row, defer) for row in found]


def get(model: type[M], id: object) -> M:
    for row in select(model, "id = %s", [id]):
        return row
    raise model.DoesNotExist(f"There is no {model._meta.verbose_name} {id}.")  # type: ignore[attr-defined]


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
