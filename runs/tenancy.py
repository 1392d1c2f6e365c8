"""Which tenants' rows this thread may see. The console's and the API's guards set it for a whole request.

A run with no tenant has the empty name. Importable before Django is set up.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

NO_TENANT = ""

_visible: ContextVar[frozenset[str] | None] = ContextVar("waypost_tenants", default=None)

# None where nothing is hidden, as in a worker, in a command and for an admin.
visible = _visible.get


@contextmanager
def limited_to(tenants: Iterable[str] | None) -> Iterator[None]:
    """It only ever narrows, and None leaves things as they are."""
    names = visible()
    if tenants is not None:
        names = frozenset(tenants) if names is None else names.intersection(tenants)
    token = _visible.set(names)
    try:
        yield
    finally:
        _visible.reset(token)


def sees_all() -> bool:
    return visible() is None


def condition() -> str:
    """For plain SQL on a table with a `tenant`. The names are spelt out, so that PostgreSQL can use partial indexes."""
    from psycopg import sql

    if (names := visible()) is None:
        return "true"
    return f"tenant IN ({', '.join(map(sql.quote, sorted(names)))})".replace("%", "%%") if names else "false"
