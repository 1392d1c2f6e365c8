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
# Proxies close a connection that is silent for a minute. The reader's access is checked again at the same pace.
KEEP_ALIVE_SECONDS = 20.0
HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store, no-transform",
    "X-Accel-Buffering": "no",
    # GZipMiddleware would hold words back, and under `waypost web` would compress only the start of the body.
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
    page = reading.read([cursor]).get(cursor, Page([], cursor))
    if page == Page([], None):
        return HttpResponse(status=204, headers=HEADERS)  # The only answer after which a browser does not reconnect.
    start = f"retry: {RECONNECT_MILLISECONDS}\n\n".encode() + page.events
    if page.next and CONTINUE in request.META:
        request.META[CONTINUE](_follow(page.next, is_allowed))
        return StreamingHttpResponse([start], headers=HEADERS)
    if page.next and isinstance(request, ASGIRequest):
        return StreamingHttpResponse(_under_asgi(start, _follow(page.next, is_allowed)), headers=HEADERS)
    return HttpResponse(start, headers=HEADERS)


async def _under_asgi(start: bytes, rest: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    # Django would keep the request's own connection for as long as the response lasts.
    await sync_to_async(connections.close_all)()
    yield start
    async for part in rest:
        yield part


async def _follow(cursor: Cursor | None, is_allowed: Callable[[], bool] | None) -> AsyncGenerator[bytes, None]:
    # Streams that were opened together, as after a restart, must not all be checked together.
    due = monotonic() + KEEP_ALIVE_SECONDS * random.uniform(0.1, 1)
    while cursor:
        page = None
        with suppress(TimeoutError):
            async with asyncio.timeout(due - monotonic()):
                page = await following.next_page(cursor)
        if page:
            cursor = page.next
            yield page.events
        if cursor and monotonic() >= due:
            try:
                if is_allowed and not await following.query(is_allowed):
                    return
                due = monotonic() + KEEP_ALIVE_SECONDS
            except (OperationalError, InterfaceError):
                await asyncio.sleep(following.OUTAGE_PAUSE_SECONDS)  # Still due, so nothing is read before it is asked.
            yield b":\n\n"
