from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection, transaction

from waypost.runs.database import sql


@contextmanager
def snapshot() -> Iterator[None]:
    """The database as it is at one moment, whatever workers do meanwhile. PostgreSQL refuses every write inside."""
    outermost = not connection.in_atomic_block
    with transaction.atomic():
        sql.rows(f"SET TRANSACTION {'ISOLATION LEVEL REPEATABLE READ,' if outermost else ''} READ ONLY")
        yield
        transaction.set_rollback(True)
