"""Waits for entries on an event loop. All of a loop's readers share one poll, on one database connection."""

import asyncio
import contextvars
import logging
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from django.db import InterfaceError, OperationalError, connections

from waypost.streams import reading
from waypost.streams.reading import Cursor, Page

T = TypeVar("T")

OUTAGE_PAUSE_SECONDS = 1
# Each reader costs a write on the interpreter that the pages need too, so many get fewer and larger batches.
PAUSE_PER_READER_SECONDS, LONGEST_PAUSE_SECONDS = 0.0004, 0.09

logger = logging.getLogger(__name__)

_thread = ThreadPoolExecutor(1, thread_name_prefix="streams")
_waiting: dict[asyncio.AbstractEventLoop, dict[Cursor, set[asyncio.Future[Page]]]] = {}
_polls: set[asyncio.Task[None]] = set()


async def query(function: Callable[[], T]) -> T:
    """On the poll's connection, and outside the limit of any request's tenants."""

    def call() -> T:
        try:
            return function()
        except (OperationalError, InterfaceError):
            connections.close_all()
            raise

    return await asyncio.get_running_loop().run_in_executor(_thread, contextvars.Context().run, call)


async def next_page(cursor: Cursor) -> Page:
    loop = asyncio.get_running_loop()
    if loop not in _waiting:
        _waiting[loop] = defaultdict(set)
        _polls.add(poll := loop.create_task(_poll(loop)))
        poll.add_done_callback(_polls.discard)
    readers, page = _waiting[loop], loop.create_future()
    readers[cursor].add(page)
    try:
        return await page
    finally:
        readers[cursor].discard(page)
        if not readers[cursor]:
            del readers[cursor]


async def _poll(loop: asyncio.AbstractEventLoop) -> None:
    readers = _waiting[loop]
    try:
        while cursors := list(readers):
            try:
                pages = await query(lambda: reading.read(cursors))
            except (OperationalError, InterfaceError) as error:
                logger.warning("Streams wait for the database: %s", str(error).strip())
                await asyncio.sleep(OUTAGE_PAUSE_SECONDS)
                continue
            pause = reading.POLL_SECONDS
            for cursor, page in pages.items():
                for reader in readers.get(cursor, ()):
                    if not reader.done():
                        reader.set_result(page)
                        pause += PAUSE_PER_READER_SECONDS
            await asyncio.sleep(min(pause, LONGEST_PAUSE_SECONDS))
    except Exception as error:
        for reader in set().union(*readers.values()):
            if not reader.done():
                reader.set_exception(error)
    finally:
        del _waiting[loop]
        _thread.submit(connections.close_all)
