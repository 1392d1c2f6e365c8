"""For the few statements that the ORM cannot write, or cannot write fast enough."""

from typing import Any

from django.db import connection


def rows(statement: str, values: Any = None) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, values)
        return cursor.fetchall() if cursor.description else []
