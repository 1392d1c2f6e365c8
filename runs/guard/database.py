"""Hooks on Django's connections. A write counts when it commits, so one that is rolled back does not."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any
from weakref import WeakKeyDictionary

from django.db import DEFAULT_DB_ALIAS, DataError, IntegrityError, ProgrammingError, connections, transaction
from django.db.backends.utils import CursorWrapper
from wrapt import wrap_function_wrapper

from waypost.runs import context
from waypost.runs.guard import statements, writes
from waypost.runs.guard.writes import Kind, Write

Wrapped = Callable[..., Any]

# By connection: the first write of the user's open transaction.
_uncommitted: WeakKeyDictionary[Any, Write] = WeakKeyDictionary()
# And how to take it back, while that commits.
_committing: WeakKeyDictionary[Any, Callable[[], None]] = WeakKeyDictionary()


def install() -> None:
    # Django leaves this one to the driver, through __getattr__.
    CursorWrapper.copy = lambda self, *args, **kwargs: self.cursor.copy(*args, **kwargs)  # type: ignore[attr-defined]
    for name in ("execute", "executemany", "copy"):
        wrap_function_wrapper(CursorWrapper, name, _execute)
    wrap_function_wrapper("django.db.backends.postgresql.base", "CursorDebugWrapper.copy", _execute)
    wrap_function_wrapper("django.db.backends.base.base", "BaseDatabaseWrapper.commit", _commit)
    wrap_function_wrapper(transaction, "Atomic.__enter__", _begin)
    wrap_function_wrapper(transaction, "Atomic.__exit__", _end)
    wrap_function_wrapper(transaction, "Atomic.__enter__", _take_turn)
    wrap_function_wrapper(transaction, "Atomic.__exit__", _pass_turn)


def open_blocks() -> dict[Any, int]:
    """The transactions that this thread has open, such as a test's."""
    return {one: len(one.atomic_blocks) for one in connections.all(initialized_only=True) if one.in_atomic_block}


def users_blocks(database: Any, session: Any) -> int:
    """How many `atomic` blocks have been entered on that connection since the pass began."""
    # On a test's connection, another thread's blocks must not count.
    with session.journal.lock if database is session.enclosing else nullcontext():
        return len(database.atomic_blocks) - session.open_blocks.get(database, 0)


def is_in_users_transaction(session: Any) -> bool:
    link = connections[DEFAULT_DB_ALIAS]
    if not link.in_atomic_block:
        return link.connection is not None and not link.autocommit
    return users_blocks(link, session) > 0


def _turn(block: Any) -> Any:
    """Inside a test's transaction a run's threads share one connection, so their own transactions take turns."""
    session = context.session()
    return session and session.enclosing is transaction.get_connection(block.using) and session.journal.lock


def _take_turn(wrapped: Wrapped, block: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    with _turn(block) or nullcontext():
        wrapped(*args, **kwargs)
        if lock := _turn(block):
            lock.acquire()


def _pass_turn(wrapped: Wrapped, block: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    try:
        return wrapped(*args, **kwargs)
    finally:
        if lock := _turn(block):
            lock.release()


def _text(cursor: Any, statement: object = "", *_: object, sql: object = "", **__: object) -> str:
    return statements.text_of(statement or sql, cursor.db.connection)


def _execute(wrapped: Wrapped, cursor: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    is_watched = not context.is_unchecked() and writes.is_watched()  # The journal's statements stop at the first.
    if not is_watched or not (found := statements.write_in(_text(cursor, *args, **kwargs))):
        return wrapped(*args, **kwargs)
    write, in_transaction = (
        writes.notice(Kind.OUTSIDE, "writes to the database"),
        users_blocks(cursor.db, context.session()),
    )
    take_back = writes.let_out(None if in_transaction else write)
    try:
        result = wrapped(*args, **kwargs)
    except (IntegrityError, DataError, ProgrammingError):
        if statements.is_all_or_nothing(found):
            take_back()
        raise
    # SQLite counts the rows of a statement with RETURNING only as they are fetched.
    if (
        found["rows"]
        and cursor.rowcount == 0
        and cursor.db.vendor == "postgresql"
        and statements.is_all_or_nothing(found)
    ):
        take_back()
    elif write and in_transaction:
        _uncommitted.setdefault(cursor.db, write)
    return result


def _begin(wrapped: Wrapped, block: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Inside a test's transaction, the user's outermost block must be one that can be rolled back alone."""
    if writes.is_watched() and not users_blocks(transaction.get_connection(block.using), context.session()):
        block.savepoint = True
    return wrapped(*args, **kwargs)


def _end(wrapped: Wrapped, block: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if not _uncommitted or (database := transaction.get_connection(block.using)) not in _uncommitted:
        return wrapped(*args, **kwargs)
    if (session := context.session()) and users_blocks(database, session) > 1:
        return wrapped(*args, **kwargs)
    write = _uncommitted.pop(database)
    try:
        if args[0] is None and not database.needs_rollback:
            _committing[database] = writes.let_out(write)
    except BaseException as refusal:
        wrapped(type(refusal), refusal, None)
        raise
    try:
        return wrapped(*args, **kwargs)
    finally:
        _committing.pop(database, None)


def _commit(wrapped: Wrapped, database: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Django's foreign keys are checked only now."""
    take_back = _committing.pop(database, None)
    try:
        return wrapped(*args, **kwargs)
    except IntegrityError:
        if take_back:
            take_back()
        raise
