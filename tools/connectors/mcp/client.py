"""Talks to an MCP server through the official SDK, over a connection of its own for each call."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from tempfile import TemporaryFile
from typing import Any, TextIO

import anyio
import httpx2 as httpx
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from waypost.runs import conf
from waypost.runs.errors import DoNotRetry, OutcomeUnknown, Retry, Unanswered, describe
from waypost.tools.connectors.attempt import Misuse
from waypost.tools.connectors.exchange import tls
from waypost.tools.connectors.mcp.catalog import Catalog, Entry
from waypost.tools.connectors.mcp.location import Location
from waypost.tools.secrets import Redactor

MOST_PAGES = 100

log = logging.getLogger(__name__)


class Caller:
    def __init__(self, name: str, location: Location, seconds: float) -> None:
        self.name = name
        self.server = f"MCP server {name}"
        self.location = location
        self.seconds = seconds
        self.redactor = Redactor()
        self.called = False

    def list_tools(self) -> Catalog:
        return self._connected(self._listing, writes=False)

    def call(self, pinned: Entry, arguments: dict[str, Any], *, writes: bool) -> Any:
        async def check_and_call(client: Client) -> types.CallToolResult | str:
            live = (await self._listing(client)).get(pinned.name)
            if live is None:
                return f"no longer has {pinned.name}"
            if live.digest != pinned.digest:
                return f"has changed the schema of {pinned.name} ({pinned.changes_to(live)})"
            self.called = True
            # The session sends it once. Client.call_tool would send it again after certain answers.
            return await client.session.call_tool(pinned.name, arguments)

        result = self._connected(check_and_call, writes=writes)
        if isinstance(result, str):
            raise Misuse(
                f"{self.server} {result}, so nothing was called. "
                f"`{conf.program()} mcp {self.name}` pins its tools anew."
            )
        if result.is_error:
            said = self.redactor.text(" ".join(one.text for one in result.content if one.type == "text"))[:1000]
            # It may have done half its work before it failed.
            raise (OutcomeUnknown if writes else DoNotRetry)(f"{self.server} reported an error: {said}")
        return self.redactor.data(_value(result))

    def _connected(self, talk: Callable[[Client], Awaitable[Any]], *, writes: bool) -> Any:
        answers = []

        async def converse() -> None:
            with anyio.fail_after(self.seconds):
                async with self._connect() as client:
                    answers.append(await talk(client))

        try:
            anyio.run(converse)
        except Exception as error:
            # An answer stands, whatever happened while hanging up.
            if not answers:
                raise self._failure(error, writes) from None
        return answers[0]

    def _failure(self, error: BaseException, writes: bool) -> Exception:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Retry):
            return error
        cause = self.redactor.text(describe(error))[:500]
        if not self.called:
            return Retry(f"{self.server} could not be reached: {cause}")
        return (OutcomeUnknown if writes else Unanswered)(f"{self.server} gave no result: {cause}")

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[Client]:
        server, reveal_all = self.location, self.redactor.reveal_all
        async with AsyncExitStack() as stack:
            if server.url is None:
                program, *words = map(self.redactor.reveal, server.command)
                launch = StdioServerParameters(command=program, args=words, env=reveal_all(server.env), cwd=server.cwd)
                transport = stdio_client(launch, stack.enter_context(self._standard_error()))
            else:
                http = httpx.AsyncClient(headers=reveal_all(server.headers), timeout=self.seconds, verify=tls())
                url = self.redactor.reveal(server.url)
                await stack.enter_async_context(http)
                transport = streamable_http_client(url, http_client=http, max_sse_event_size=32 * 1024 * 1024)
            # A result that misses its schema is still the result of something that happened.
            yield await stack.enter_async_context(Client(transport, cache=None, validate_tool_results=False))

    @contextmanager
    def _standard_error(self) -> Iterator[TextIO]:
        """A server may print the secrets that it was given, so what it prints is logged masked."""
        with TemporaryFile("w+", encoding="utf-8", errors="replace") as file:
            level = logging.WARNING
            try:
                yield file
                level = logging.INFO
            finally:
                file.seek(0)
                if printed := file.read().strip():
                    log.log(level, "%s printed: %s", self.server, self.redactor.text(printed))

    async def _listing(self, client: Client) -> Catalog:
        found: Catalog = {}
        cursor = None
        for _ in range(MOST_PAGES):
            page, known = await client.list_tools(cursor=cursor), len(found)
            for tool in page.tools:
                hints = _plain(tool.annotations) if tool.annotations else {}
                parts = [tool.description or "", tool.input_schema, tool.output_schema, hints]
                found[tool.name] = Entry(tool.name, *self.redactor.data(parts))
            # An empty cursor is a cursor. A server that meant it as the end starts again, with nothing new.
            started_again = cursor == "" and len(found) == known and (page.tools or page.next_cursor == "")
            if page.next_cursor is None or started_again:
                return found
            cursor = page.next_cursor
        raise Retry(f"{self.server} lists its tools in more than {MOST_PAGES} pages.")


def _plain(model: Any) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _value(result: types.CallToolResult) -> Any:
    if result.structured_content is not None:
        return result.structured_content
    texts = [block.text for block in result.content if block.type == "text"]
    return "\n".join(texts) if len(texts) == len(result.content) else [_plain(block) for block in result.content]
