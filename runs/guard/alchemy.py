"""Hooks on SQLAlchemy's engines, whatever their driver. As with Django, a write counts when it commits."""

from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from wrapt import register_post_import_hook

from waypost.runs.guard import statements, writes
from waypost.runs.guard.writes import Kind, Write

# By connection: the first write of its open transaction.
_uncommitted: WeakKeyDictionary[Any, Write] = WeakKeyDictionary()


def install() -> None:
    register_post_import_hook(_listen, "sqlalchemy")


def _listen(sqlalchemy: ModuleType) -> None:
    for event, listener in (("before_cursor_execute", _execute), ("commit", _commit), ("rollback", _roll_back)):
        sqlalchemy.event.listen(sqlalchemy.engine.Engine, event, listener)


def _execute(connection: Any, cursor: Any, statement: str, *_: object) -> None:
    is_in_memory = connection.dialect.name == "sqlite" and connection.engine.url.database in (None, "", ":memory:")
    if is_in_memory or not writes.is_watched() or not statements.write_in(statement):
        return
    write = writes.notice(Kind.OUTSIDE, "writes to a database")
    if _commits_at_once(connection):
        writes.let_out(write)
    elif write:
        _uncommitted.setdefault(connection, write)


def _commits_at_once(connection: Any) -> bool:
    try:
        return connection.dialect.detect_autocommit_setting(connection.connection.dbapi_connection)
    except (AttributeError, NotImplementedError):  # Not every version and dialect can tell.
        return True


def _commit(connection: Any) -> None:
    try:
        writes.let_out(_uncommitted.pop(connection, None))
    except BaseException:
        connection.invalidate()  # Its transaction must not reach the pool, where the next user would commit it.
        raise


def _roll_back(connection: Any) -> None:
    _uncommitted.pop(connection, None)
