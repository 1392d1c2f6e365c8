"""An MCP server as the code declares it. The SDK is imported at the first call."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from waypost.runs import codec, conf
from waypost.runs.errors import Refused, Retry
from waypost.tools.connectors import attempt, urls
from waypost.tools.connectors.mcp import catalog
from waypost.tools.connectors.mcp.catalog import Catalog, Entry
from waypost.tools.connectors.mcp.location import Location
from waypost.tools.secrets import Secret

NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,29}")
LISTING_SECONDS = 60

# By name, those that the loaded modules declare.
servers: dict[str, "Server"] = {}


def is_pinning(name: str) -> bool:
    """`waypost mcp` replaces this, so that modules load from what that server says now, with no file yet."""
    return False


class Server:
    def __init__(self, name: str, module: Mapping[str, Any], location: Location, catalog: str | Path | None) -> None:
        """`module` holds the globals of the module that declares it."""
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name an MCP server: use up to 30 letters, digits, _ or -.")
        self.name = name
        command, url = location.command, location.url
        if bool(command) == bool(url) or isinstance(command, str):
            raise ValueError(f"{self} needs either command=, a list of words, or url=.")
        if (command and location.headers) or (url and (location.env or location.cwd)):
            raise ValueError(f"{self}: env= and cwd= go with command=, and headers= goes with url=.")
        if isinstance(url, str) and not urls.is_web_address(url):
            raise ValueError(f"url= of {self} must look like https://HOST/PATH, with no credentials.")
        self.module = module.get("__name__", "")
        if name in servers and servers[name].module != self.module:
            raise ValueError(f"Both {servers[name].module} and {self.module} declare an MCP server named {name}.")
        words = [word if isinstance(word, Secret) else os.fspath(word) for word in command]
        self.location = replace(location, command=words)
        self.path = Path(module.get("__file__", "_")).resolve().parent / (catalog or f"{name}.mcp.json")
        servers[name] = self

    def __str__(self) -> str:
        return f"MCP server {self.name}"

    @cached_property
    def pinned(self) -> Catalog:
        if is_pinning(self.name):
            return self.listed()
        try:
            return catalog.read(self.path)
        except (OSError, ValueError) as error:
            cause = "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be read ({error})"
            raise Refused(
                f"The catalog of {self}, {self.path}, {cause}. `{conf.program()} mcp {self.name}` writes it."
            ) from None

    def listed(self) -> Catalog:
        """Its tools as they are now."""
        from waypost.tools.connectors.mcp.client import Caller

        try:
            return Caller(self.name, self.location, LISTING_SECONDS).list_tools()
        except Retry as error:
            raise Refused(str(error)) from None

    def entry(self, name: str) -> Entry:
        if name not in self.pinned:
            raise Refused(f"{self} has no tool {name!r}. Its catalog lists {', '.join(self.pinned) or 'none'}.")
        return self.pinned[name]

    def tool_name(self, entry: Entry) -> str:
        """One that model providers accept: up to 64 letters, digits, _ and -."""
        name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{self.name}_{entry.name}")
        return name if len(name) <= 64 else f"{name[:55]}_{codec.digest(name.encode())[:8]}"

    def function(self, entry: Entry) -> Callable[..., Any]:
        def call(**arguments: Any) -> Any:
            from waypost.tools.connectors.mcp.client import Caller

            with attempt.current(str(self)) as now:
                plain = codec.plain(codec.to_tree(arguments))
                return Caller(self.name, self.location, now.seconds()).call(entry, plain, writes=now.may_write)

        call.__module__, call.__doc__ = self.module, entry.description
        call.__name__, call.__qualname__ = self.tool_name(entry), f"{self.name}.{entry.name}"
        return call
