"""For the few statements that the ORM cannot write, or cannot write fast enough."""

from datetime import timedelta
from typing import Any

from django.db import connection

# A worker that is frozen or cut off inside a transaction would hold its locks for hours, and no lease could be taken
# from it. With this, PostgreSQL ends that transaction.
IDLE_LIMIT = (
    "set_config('idle_in_transaction_session_timeout', "
    "least(extract(epoch FROM %(lease)s::interval) * 1000, 2e9)::int::text, true)"
)


def limit_idling(longest: timedelta) -> None:
    rows(f"SELECT {IDLE_LIMIT}", {"lease": longest})


def rows(statement: str, values: Any = None) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, values)
        return cursor.fetchall() if cursor.description else []
