"""A run's live output: adding to it, and reading it."""

import time
from collections.abc import AsyncIterator, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from waypost._outside import within_own_tenant
from waypost.runs import codec, conf, context, limits, tenancy
from waypost.runs.awaiting import off_loop
from waypost.runs.errors import Refused
from waypost.runs.values import Entry, Kind

if TYPE_CHECKING:
    from django.http import HttpRequest, HttpResponseBase

    from waypost.runs.models import Run


@off_loop
def emit(data: Any) -> None:
    """Adds a value to the run's stream, as plain JSON. Raises Refused if it is too large or cannot be stored."""
    try:
        plain = codec.readable(codec.encode(data))
    except codec.Unstorable as error:
        raise Refused(f"This cannot be emitted: {error}.") from None
    if (size := len(codec.dump(plain))) > limits.STREAM_ENTRY_BYTES:
        raise Refused(
            f"An entry of a stream may take {limits.STREAM_ENTRY_BYTES:,} bytes, and this one takes {size:,}. "
            "Emit it in parts, or emit an Artifact."
        )
    if isinstance(place := context.place(), context.InCall):
        if place.stream and not place.ended:
            place.stream.add(Kind.DATA, plain)
    elif (scope := context.scope_or_none("emit")) is not None:
        from waypost.runs.engine import step_stream

        step_stream.emit(scope, plain)


class Stream:
    """Iterating, with `for` or `async for`, waits for each entry and ends when the run does."""

    def __init__(self, run: Any, after: int | str) -> None:
        self._named, self._after = getattr(run, "id", run), after
        # It may be read later, and in another thread.
        with within_own_tenant():
            self._tenants = tenancy.visible()

    @cached_property
    def _run(self) -> "Run":
        from waypost.runs.control import lookup

        with tenancy.limited_to(self._tenants):
            return lookup.run(self._named)

    @off_loop
    def so_far(self) -> list[Entry]:
        """The entries that there are now, without waiting."""
        return list(self._entries(wait=False))

    def response(self, request: "HttpRequest") -> "HttpResponseBase":
        """Server-sent events, resumed from the request's `Last-Event-ID`. The view decides who may read them."""
        from django.http import Http404, HttpResponseBadRequest

        from waypost.streams import serving

        try:
            run = self._run
        except Refused as error:
            raise Http404(str(error)) from None
        try:
            return serving.response(request, serving.resumed(request, run, self._after))
        except Refused as error:
            return HttpResponseBadRequest(str(error), content_type="text/plain; charset=utf-8")

    def __iter__(self) -> Iterator[Entry]:
        return self._entries(wait=True)

    async def __aiter__(self) -> AsyncIterator[Entry]:
        from asgiref.sync import sync_to_async

        from waypost.streams import following, reading, serving

        cursor: reading.Cursor | None = await sync_to_async(lambda: serving.cursor_at(self._run, self._after))()
        while cursor:
            page = await following.next_page(cursor)
            for entry in page.entries:
                yield entry
            cursor = page.next

    def _entries(self, *, wait: bool) -> Iterator[Entry]:
        from waypost.streams import reading, serving

        cursor: reading.Cursor | None = serving.cursor_at(self._run, self._after)
        while cursor:
            if page := reading.read([cursor]).get(cursor):
                yield from page.entries
                cursor = page.next
            elif wait:
                time.sleep(reading.POLL_SECONDS)
            else:
                return


def stream(run: Any, after: int | str = 0) -> Stream:
    """The live output of a run or a run's id, after the entry with that id. Reading an unknown run raises Refused."""
    conf.require_django("stream")
    return Stream(run, after)
