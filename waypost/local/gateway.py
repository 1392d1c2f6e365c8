"""Puts the WSGI application behind an event loop.

Views run on a few threads, which bounds the database connections, and bodies pass in both directions piece by piece.
Only the rest of a stream is served by the loop itself, and holds no thread.
"""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, closing
from typing import Any

from a2wsgi import WSGIMiddleware

from waypost.streams.serving import CONTINUE

THREADS = 8
EXCHANGE = "waypost.exchange"

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class Exchange:
    """One request and its answer."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._rest: AsyncGenerator[bytes, None] | None = None
        self._watching: asyncio.Task[None] | None = None
        self.client_is_gone = False

    def continue_with(self, rest: AsyncGenerator[bytes, None]) -> None:
        self._rest = rest

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._watching = asyncio.create_task(self._watch())
            self._rest = self._rest if message["status"] == 200 else None
        await self._send(message | {"more_body": True} if self._rest else message)

    async def send_rest(self, stopping: asyncio.Event) -> None:
        if self._rest is None or self._watching is None:
            return
        sending, stopped = asyncio.create_task(self._pass_on(self._rest)), asyncio.create_task(stopping.wait())
        try:
            await asyncio.wait([sending, stopped, self._watching], return_when=asyncio.FIRST_COMPLETED)
        finally:
            sending.cancel()
            stopped.cancel()
        if sending.done():
            sending.result()
        await self._send({"type": "http.response.body"})

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()

    async def _pass_on(self, rest: AsyncGenerator[bytes, None]) -> None:
        async with aclosing(rest):
            async for part in rest:
                await self._send({"type": "http.response.body", "body": part, "more_body": True})

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.client_is_gone = True


class Gateway:
    def __init__(self, application: Callable[..., Any], proxies: list[str]) -> None:
        """`proxies` are the addresses that may say that a request came by HTTPS."""
        self._application, self._proxies = application, proxies
        self._on_threads: Any = WSGIMiddleware(self._answer, workers=THREADS)
        # Ends the streams, whose clients then reconnect to another process.
        self.stopping = asyncio.Event()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        # WSGI spells X_User and X-User alike, and a proxy that strips the one lets the other through.
        headers = [(name, value) for name, value in scope["headers"] if b"_" not in name]
        is_from_proxy = "*" in self._proxies or (scope.get("client") or [""])[0] in self._proxies
        scheme = "https" if is_from_proxy and (b"x-forwarded-proto", b"https") in headers else "http"
        scope = scope | {"headers": headers, "scheme": scheme, "root_path": os.environ.get("SCRIPT_NAME", "")}
        with closing(exchange := Exchange(receive, send)):
            await self._on_threads(scope | {EXCHANGE: exchange}, receive, exchange.send)
            await exchange.send_rest(self.stopping)

    def _answer(self, environ: Any, start_response: Any) -> Iterator[bytes]:
        exchange = environ["asgi.scope"][EXCHANGE]
        with closing(self._application(environ | {CONTINUE: exchange.continue_with}, start_response)) as response:
            for part in response:
                yield part
                if exchange.client_is_gone:
                    return
