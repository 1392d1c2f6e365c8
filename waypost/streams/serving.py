"""A stream as server-sent events. A response stays open only where that holds no thread."""

import asyncio
import random
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from time import monotonic

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.db import InterfaceError, OperationalError, connections
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse

from waypost.runs.errors import Refused
from waypost.runs.models import Run, Status
from waypost.streams import following, reading
from waypost.streams.reading import Cursor, Page

# In the WSGI environment of `waypost web`: a function that takes the rest of a body over to the event loop.
CONTINUE = "waypost.continue"
RECONNECT_MILLISECONDS = 500
# Between checks of a reader's access. Each sends something, as proxies close what is silent for a minute.
CHECK_SECONDS = 20.0
PAUSE_SECONDS = 0.5
HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store, no-transform",
    "X-Accel-Buffering": "no",
    # GZipMiddleware of Django 5.2 compresses each part alone, and browsers read only the first.
    "Content-Encoding": "identity",
}


def cursor_at(run: Run, after: object) -> Cursor:
    if isinstance(after, bool) or not re.fullmatch(r"[0-9]{1,18}", text := str(after).strip()):
        raise Refused(f"A stream resumes after the id of an entry, which is a whole number, not {after!r:.60}.")
    id = max(int(text), run.entries_before)
    holder = reading.holding(run, id)
    if id and holder.status != Status.HANDED_OVER and id > (last := reading.last_id(holder)):
        raise Refused(f"The stream of run {run.id} has no entry {id}: its last is {last}.")
    return Cursor(holder.id, id)


def resumed(request: HttpRequest, run: Run, after: object) -> Cursor:
    """A browser that reconnects repeats the address, and so the header counts first."""
    return cursor_at(run, request.headers.get("Last-Event-ID") or after)


def response(request: HttpRequest, cursor: Cursor, is_allowed: Callable[[], bool] | None = None) -> HttpResponseBase:
    """With no way to check access again it ends soon, and the browser asks its view again."""
    page = reading.read([cursor]).get(cursor, Page([], cursor))
    if page == Page([], None):
        return HttpResponse(status=204, headers=HEADERS)  # The only answer after which a browser does not reconnect.
    start = f"retry: {RECONNECT_MILLISECONDS}\n\n".encode() + page.events
    if not page.next or not (CONTINUE in request.META or isinstance(request, ASGIRequest)):
        return HttpResponse(start, headers=HEADERS)
    rest = _while_allowed(page.next, is_allowed) if is_allowed else _for_a_while(page.next)
    if CONTINUE in request.META:
        request.META[CONTINUE](rest)
        return StreamingHttpResponse([start], headers=HEADERS)
    return StreamingHttpResponse(_under_asgi(start, rest), headers=HEADERS)


async def _under_asgi(start: bytes, rest: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    # Django would keep the request's own connection for as long as the response lasts.
    await sync_to_async(connections.close_all)()
    yield start
    async for part in rest:
        yield part


async def _for_a_while(cursor: Cursor | None) -> AsyncGenerator[bytes, None]:
    """That also lets a host's ASGI server stop or reload, which waits for every response."""
    due = monotonic() + CHECK_SECONDS * random.uniform(0.5, 1)
    # If it can, it ends in a pause, where nobody sees the reconnect.
    while cursor and (left := due - monotonic()) > -CHECK_SECONDS / 2:
        if (page := await _next_within(max(left, PAUSE_SECONDS), cursor)) is None:
            return
        cursor = page.next
        yield page.events


async def _while_allowed(cursor: Cursor | None, is_allowed: Callable[[], bool]) -> AsyncGenerator[bytes, None]:
    # Streams that were opened together, as after a restart, must not all be checked together.
    due = monotonic() + CHECK_SECONDS * random.uniform(0.1, 1)
    while cursor:
        if (left := due - monotonic()) > 0:
            if page := await _next_within(left, cursor):
                cursor = page.next
                yield page.events
            continue
        try:
            if not await following.query(is_allowed):
                return
            due = monotonic() + CHECK_SECONDS
        except (OperationalError, InterfaceError):
            await asyncio.sleep(following.OUTAGE_PAUSE_SECONDS)
        yield b":\n\n"


async def _next_within(seconds: float, cursor: Cursor) -> Page | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await following.next_page(cursor)
    return None
