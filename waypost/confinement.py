"""Keeps a request within its user's tenants, up to the last byte of a streamed answer."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponseBase, StreamingHttpResponse

from waypost.approvals import tenant_grants
from waypost.runs import tenancy

R = TypeVar("R", bound=HttpResponseBase)


def respond(request: HttpRequest, view: Callable[[], R]) -> R:
    names = tenant_grants.visible_to(request.user)
    with tenancy.limited_to(names):
        response = view()
    if names is not None and isinstance(response, StreamingHttpResponse):
        parts: Any = response.streaming_content
        response.streaming_content = _awaited(parts, names) if response.is_async else _each(parts, names)
    if isinstance(request, ASGIRequest) and isinstance(response, StreamingHttpResponse) and not response.is_async:
        response.streaming_content = _piece_by_piece(iter(response))
    return response


async def _piece_by_piece(parts: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Under a host's ASGI server, Django would read a download into memory whole."""
    while (part := await sync_to_async(lambda: next(parts, None))()) is not None:
        yield part


# Neither yields inside the limit, which would leave it on the server's thread or task.
def _each(parts: Iterator[bytes], names: frozenset[str]) -> Iterator[bytes]:
    while True:
        with tenancy.limited_to(names):
            part = next(parts, None)
        if part is None:
            return
        yield part


async def _awaited(parts: AsyncIterator[bytes], names: frozenset[str]) -> AsyncIterator[bytes]:
    while True:
        with tenancy.limited_to(names):
            part = await anext(parts, None)
        if part is None:
            return
        yield part
