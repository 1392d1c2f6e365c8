"""The database's clock, the only one that all workers share."""

from datetime import datetime, timedelta

from django.db.models import DateTimeField
from django.db.models.expressions import RawSQL

from waypost.runs.database import prepared

# Only in-process tests move this, to let days pass at once.
offset = timedelta(0)
_MOMENT: DateTimeField = DateTimeField()


def now() -> datetime:
    return prepared.rows("SELECT statement_timestamp() + %s", [offset])[0][0]


def expression(later_by: timedelta = timedelta(0)) -> RawSQL:
    """The time as part of a query, which saves a round trip."""
    return RawSQL("statement_timestamp() + %s", [offset + later_by], output_field=_MOMENT)


def in_words(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"
