"""Has a worker outwait a PostgreSQL that is away when it starts, as one that is running does."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from django.db import OperationalError, connection
from psycopg import pq
from psycopg.conninfo import make_conninfo

T = TypeVar("T")

PAUSE_SECONDS = 0.5
# The server may have come up between the failure and the ping.
MOST_REFUSALS = 3

logger = logging.getLogger(__name__)


def once_database_answers(start: Callable[[], T]) -> T:
    """Raises what no wait would mend, such as a wrong password or a missing table."""
    refusals, said = 0, ""
    while True:
        try:
            connection.ensure_connection()
            return start()
        except OperationalError as error:
            is_refused = connection.connection is None and not _is_away()
            refusals = refusals + 1 if is_refused else 0
            if refusals == MOST_REFUSALS:
                raise
            if not is_refused and (cause := " ".join(str(error).split())) != said:
                logger.warning("The worker waits for the database: %s", said := cause)
            connection.close()
        time.sleep(PAUSE_SECONDS)


def _is_away() -> bool:
    """An error in connecting has no code, and its words are in the server's language. A ping tells the two apart."""
    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    address = {name: value for name, value in connection.get_connection_params().items() if name in known}
    return pq.PGconn.ping(make_conninfo(**address).encode()) in (pq.Ping.NO_RESPONSE, pq.Ping.REJECT)
