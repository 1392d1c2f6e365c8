"""For the few statements that the ORM cannot write, or cannot write fast enough."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections, transaction

# A worker that is frozen or cut off inside a transaction would hold its locks for hours, and no lease could be taken
# from it. With this, PostgreSQL ends that transaction.
IDLE_LIMIT = (
    "set_config('idle_in_transaction_session_timeout', "
    "least(extract(epoch FROM %(idle)s::interval) * 1000, 2e9)::int::text, true)"
)
# For a write that is harmless to lose in a crash of PostgreSQL. Any later commit that waits takes it to disk too.
NO_WAIT_FOR_DISK = "set_config('synchronous_commit', 'off', true) IS NOT NULL"
# Set by a sandbox inside the transaction of a whole test, with its slow steps and breakpoints.
may_idle = False


def idle_limit(longest: timedelta) -> timedelta:
    return timedelta(0) if may_idle else longest


def limit_idling(longest: timedelta) -> None:
    rows(f"SELECT {IDLE_LIMIT}", {"idle": idle_limit(longest)})


def leave_pool() -> Any:
    """Gives this thread a connection of its own, and returns it."""
    link: Any = connections[DEFAULT_DB_ALIAS].copy()
    link.settings_dict["OPTIONS"].pop("pool", None)
    connections[DEFAULT_DB_ALIAS] = link
    return link


def rows(statement: str, values: Any = None) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, values)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def snapshot() -> Iterator[None]:
    """The database as it is at one moment, whatever workers do meanwhile. PostgreSQL refuses every write inside."""
    outermost = not connection.in_atomic_block
    with transaction.atomic():
        rows(f"SET TRANSACTION {'ISOLATION LEVEL REPEATABLE READ,' if outermost else ''} READ ONLY")
        yield
        transaction.set_rollback(True)
