"""Connectors to HTTP APIs, mail servers and MCP servers. They can be imported before Django is set up."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from waypost._decorators import declare
from waypost.tools.connectors.api import HttpRefused, HttpResponse
from waypost.tools.connectors.http import Http
from waypost.tools.connectors.mail import Mail, SentMail
from waypost.tools.connectors.mcp.definition import McpDefinition
from waypost.tools.connectors.mcp.location import Location
from waypost.tools.connectors.mcp.server import Server
from waypost.tools.secrets import Secret

__all__ = ["Http", "HttpRefused", "HttpResponse", "Mail", "McpServer", "Secret", "SentMail"]

_NOT_FOR_CODE = ("read_only", "repeatable", "atomic", "idempotent_for", "waived")


class McpServer:
    """An MCP server, over stdio or HTTP. Its tools are declared from the catalog that `waypost mcp` writes."""

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str | Secret] | None = None,
        env: Mapping[str, str | Secret] | None = None,
        cwd: str | Path | None = None,
        url: str | Secret | None = None,
        headers: Mapping[str, str | Secret] | None = None,
        catalog: str | Path | None = None,
    ) -> None:
        location = Location(command or (), dict(env or {}), cwd, url, dict(headers or {}))
        self._server = Server(name, sys._getframe(1).f_globals, location, catalog)
        self._declared: dict[str, Callable[..., Any]] = {}

    def tool(self, tool: str, /, **options: Any) -> Callable[..., Any]:
        """One of its tools, with options of `@tool`."""
        server, entry = self._server, self._server.entry(tool)
        if tool in self._declared and options:
            raise ValueError(f"The tool {tool} of {server} is declared already. Give its options the first time.")
        if refused := [option for option in _NOT_FOR_CODE if option in options]:
            raise TypeError(f"An MCP tool takes no {refused[0]}=. Admins say whether it is read-only or repeatable.")
        if tool not in self._declared:
            function, name = server.function(entry), options.pop("name", None)
            options |= {"server": server.name, "entry": entry}
            self._declared[tool] = declare(McpDefinition, function, name, **options)
        return self._declared[tool]

    def tools(self, **options: Any) -> list[Callable[..., Any]]:
        """All its tools, by name. The options are for those that `tool` has not declared."""
        names = sorted(self._server.pinned)
        return [self._declared.get(name) or self.tool(name, **options) for name in names]
