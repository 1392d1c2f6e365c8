"""Says what is wrong with the settings or the database, and what to do about it."""

import psycopg
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import Error

from waypost.runs import conf


def explain(error: Exception, program: str) -> str | None:
    """One sentence for a fault in the set-up, or None for a bug, which deserves its traceback."""
    if isinstance(error, ImproperlyConfigured):
        return str(error)
    cause = error.__cause__ if isinstance(error, Error) else error
    if isinstance(cause, psycopg.errors.UndefinedTable | psycopg.errors.UndefinedColumn):
        return f"The database is not migrated ({_first_line(cause)}). Run `{program} migrate`."
    if not isinstance(cause, psycopg.OperationalError):
        return None
    if settings.DATABASE_IS_PRIVATE and cause.sqlstate is None:
        return (
            f"Waypost's database in {settings.WAYPOST_HOME} is not running. Start it with `{program} up`, "
            "or set WAYPOST_HOME or DATABASE_URL to the one you mean."
        )
    is_named = conf.is_standalone() and not settings.DATABASE_IS_PRIVATE
    which = "The database that DATABASE_URL names" if is_named else "The database"
    return f"{which} cannot be used: {_first_line(cause)}."


def _first_line(error: Exception) -> str:
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")
