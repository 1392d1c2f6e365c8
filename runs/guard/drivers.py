"""Hooks on psycopg and sqlite3, for the statements that the user's own code gives them.

Those of Django and SQLAlchemy are seen elsewhere, and another library's may be its cache. There are many ways to
commit, so a write counts from its statement on, and is taken back by a rollback that is seen.
"""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.pq import TransactionStatus
from wrapt import register_post_import_hook, wrap_function_wrapper

from waypost.runs import blame, context
from waypost.runs.guard import statements, writes
from waypost.runs.guard.writes import Kind, Write

COMMITS = re.compile(r"\bCOMMIT\b|(?:^|;)\s*END\b", re.IGNORECASE)
ENDS = re.compile(r"\s*(?:COMMIT|END|ROLLBACK)\b", re.IGNORECASE)
# The table that a statement makes or changes, if that is a single one without a schema.
TABLE = re.compile(
    r"\s*(?:(?P<new>CREATE\s+TEMP\w*\s+TABLE)|(?P<gone>DROP\s+TABLE)|INSERT(?:\s+OR\s+\w+)?\s+INTO|UPDATE|DELETE\s+FROM"
    r"|COPY|CREATE\s[^(]*\bINDEX\s[^(]*?\bON)\s++(?:IF(?:\s+NOT)?\s+EXISTS\s+)?+(?P<name>\w++|\"[^\"]*\")(?!\s*[.,])",
    re.IGNORECASE,
)
IN_MEMORY = re.compile(r"^(?:file:)?(?::memory:|$)|[?&]mode=memory")
# Packages whose frames lie between a caller and a hook.
BETWEEN = ("psycopg", "wrapt")
# Modules that run what they are handed, as in `gather(link.execute(...))`. Nothing says whose that is, so it counts.
RUNNERS = ("asyncio.", "threading.", "waypost.runs.guard.machine.", "waypost.runs.engine.coroutines.")

Wrapped = Callable[..., Any]
Hook = Callable[[Wrapped, Any, tuple[Any, ...], Mapping[str, Any]], Any]

# By connection: how to take back the writes of its open transaction.
_uncommitted: WeakKeyDictionary[Any, list[Callable[[], None]]] = WeakKeyDictionary()
# And its temporary tables. A commit or a rollback may drop them, and uncover others of the same name.
_temporary: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def install() -> None:
    for cursor, link, block, leave, call in (
        (psycopg.Cursor, psycopg.Connection, psycopg.Transaction, "__exit__", _called),
        (psycopg.AsyncCursor, psycopg.AsyncConnection, psycopg.AsyncTransaction, "__aexit__", _awaited),
    ):
        for name in ("execute", "executemany"):
            wrap_function_wrapper(cursor, name, _statement(name, call))
        for name in ("copy", "stream"):
            wrap_function_wrapper(cursor, name, _statement(name))
        for target, name in ((link, "commit"), (link, "rollback"), (link, "close"), (block, leave)):
            wrap_function_wrapper(target, name, _ending(name, call))
    register_post_import_hook(_watch_sqlite, "sqlite3")


def _watch_sqlite(sqlite3: ModuleType) -> None:
    """Its classes cannot be changed, so the user's connections are made from subclasses."""

    def on_new_cursor(name: str) -> Wrapped:
        return lambda link, *args: getattr(link.cursor(), name)(*args)

    def cursor(link: Any, factory: Any = None) -> Any:
        return sqlite3.Connection.cursor(link, factory or cursors)

    def connect(wrapped: Wrapped, _: None, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if len(args) < 6 and "factory" not in kwargs and _is_called_by_user():
            file = os.fsdecode(args[0] if args else kwargs.get("database", ""))
            turn = getattr(context.place(), "workspace", None)
            is_temporary = file.startswith(os.path.join(tempfile.gettempdir(), tempfile.gettempprefix()))
            if not (is_temporary or IN_MEMORY.search(file) or (turn and str(turn.path) in file)):
                return wrapped(*args, **kwargs, factory=links)
        return wrapped(*args, **kwargs)

    cursors = type("Cursor", (sqlite3.Cursor,), {})
    links: Any = type("Connection", (sqlite3.Connection,), {"cursor": cursor})
    for name in ("execute", "executemany", "executescript"):
        wrap_function_wrapper(cursors, name, _statement(name))
        setattr(links, name, on_new_cursor(name))
    for name in ("commit", "rollback", "close", "__exit__"):
        wrap_function_wrapper(links, name, _ending(name))
    wrap_function_wrapper(sqlite3, "connect", connect)


def _is_called_by_user() -> bool:
    """The agent's package may itself be installed as a library."""
    frame = sys._getframe()
    while frame.f_back and (frame.f_globals is globals() or _package(frame.f_globals.get("__name__")) in BETWEEN):
        frame = frame.f_back
    if (module := f"{frame.f_globals.get('__name__')}.").startswith(RUNNERS):
        return True
    file, package = frame.f_code.co_filename, _package(module)
    if package in ("django", "sqlalchemy") or blame.is_ours(file):
        return False
    is_library, session = file.startswith(blame.LIBRARIES) or f"-packages{os.sep}" in file, context.session()
    return not is_library or (session is not None and package == _package(session.agent.function.__module__))


def _package(module: object) -> str:
    return str(module).partition(".")[0]


async def _awaited(around: Any, wrapped: Wrapped, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    with around:
        return await wrapped(*args, **kwargs)


def _called(around: Any, wrapped: Wrapped, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    with around:
        return wrapped(*args, **kwargs)


def _statement(name: str, call: Wrapped = _called) -> Hook:
    def hook(wrapped: Wrapped, cursor: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        # The journal's statements stop at the first.
        is_users = not context.is_unchecked() and writes.is_watched() and _is_called_by_user()
        if not is_users and not (_uncommitted and cursor.connection in _uncommitted):
            return wrapped(*args, **kwargs)
        statement = args[0] if args else kwargs.get("query", kwargs.get("statement"))
        text = statements.code_of(statements.text_of(statement, cursor))
        lasts = is_users and any(_lasts(cursor.connection, one) for one in text.split(";"))
        write = writes.notice(Kind.OUTSIDE, "writes to a database") if lasts else None
        return call(_counting(cursor, name, text, write), wrapped, args, kwargs)

    return hook


def _lasts(link: Any, statement: str) -> bool:
    """Whether it writes to something other than a temporary table."""
    if found := TABLE.match(statement):
        name, names = found["name"].strip('"').lower(), _temporary.setdefault(link, set())
        if found["new"] or name in names:
            (names.discard if found["gone"] else names.add)(name)
            return False
    elif ENDS.match(statement):
        _temporary.pop(link, None)
    return bool(statements.WRITES.search(statement))


@contextmanager
def _counting(cursor: Any, name: str, text: str, write: Write | None) -> Iterator[None]:
    link, may_commit = cursor.connection, name == "executescript" or COMMITS.search(text)
    if may_commit or not _is_in_transaction(link):
        _uncommitted.pop(link, None)
    if write is None:
        yield
        return
    take_back, did_nothing = writes.let_out(write), False
    is_postgres = isinstance(link, psycopg.BaseConnection)
    found = statements.WRITES.search(text)
    single = found if found and name == "execute" and statements.is_all_or_nothing(found) else None
    try:
        yield
        # SQLite counts the rows of a statement with RETURNING only as they are fetched.
        did_nothing = bool(single and single["rows"]) and is_postgres and cursor.rowcount == 0
    except link.Error:
        did_nothing = bool(single) and not (is_postgres and link.closed)  # A lost connection says nothing.
        raise
    finally:
        if did_nothing:
            take_back()
        # `copy` and `stream` begin their transaction only after they have returned.
        elif not may_commit and (_is_in_transaction(link) or (name in ("copy", "stream") and not link.autocommit)):
            _uncommitted.setdefault(link, []).append(take_back)


def _is_in_transaction(link: Any) -> bool:
    if isinstance(link, psycopg.BaseConnection):
        return link.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)
    # With `autocommit=True`, sqlite3's `rollback` does nothing.
    return link.in_transaction and getattr(link, "autocommit", None) is not True


def _ending(name: str, call: Wrapped = _called) -> Hook:
    def hook(wrapped: Wrapped, target: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        is_block = isinstance(target, psycopg.Transaction | psycopg.AsyncTransaction)
        _temporary.pop(link := target.connection if is_block else target, None)
        if link not in _uncommitted:
            return wrapped(*args, **kwargs)
        rolls_back = bool(name in ("rollback", "close") or (args and args[0]) or (is_block and target.force_rollback))
        return call(_settling(link, rolls_back, is_block), wrapped, args, kwargs)

    return hook


@contextmanager
def _settling(link: Any, rolls_back: bool, is_block: bool) -> Iterator[None]:
    """If it fails, the writes stay counted."""
    was_open, made = _is_in_transaction(link), _uncommitted.pop(link, [])
    yield
    if was_open and is_block and _is_in_transaction(link):  # Only the outermost block ends the transaction.
        _uncommitted[link] = made
    elif was_open and rolls_back:
        for take_back in made:
            take_back()
