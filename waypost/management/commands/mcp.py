from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from django.db import DatabaseError

from waypost.management.base import WaypostCommand
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.tools.connectors.mcp import catalog, server, trust
from waypost.tools.connectors.mcp.catalog import Catalog


class Command(WaypostCommand):
    help = "Pin the tools of MCP servers in their catalog files. Admins then see them in the console."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("names", nargs="*", metavar="SERVER", help="as the code names it; by default, all")
        parser.add_argument("--check", action="store_true", help="write no file, and exit 1 if a schema differs")

    def handle(self, *, names: list[str], check: bool, **options: Any) -> None:
        chosen = _load(names, check)
        pinned = {one.name: _stored(one) for one in chosen}
        listed = {one.name: one.listed() if check else one.pinned for one in chosen}
        data: list[dict[str, Any]] = [
            {"server": one.name, "catalog": str(one.path), "tools": _changes(pinned[one.name], listed[one.name])}
            for one in chosen
        ]
        for one in chosen if not check else ():
            try:
                catalog.write(one.path, listed[one.name])
            except OSError as error:
                raise Refused(f"The catalog {one.path} cannot be written: {error.strerror}.") from None
        self.emit(data, lambda: _lines(data))
        self._show_admins(pinned if check else listed)
        if check and any(tool["change"] in ("changed", "removed") for one in data for tool in one["tools"]):
            raise SystemExit(1)

    def _show_admins(self, catalogs: dict[str, Catalog]) -> None:
        try:
            for name, entries in catalogs.items():
                for entry in entries.values():
                    trust.row_for(name, entry)
        except DatabaseError:
            self.note("The database cannot be used from here, so admins will see each tool at its first call.")


def _load(names: list[str], check: bool) -> list[server.Server]:
    server.is_pinning = lambda name: not check and (not names or name in names)
    try:
        registry.load()
    except Refused as error:
        raise error.__cause__ if isinstance(error.__cause__, Refused) else error from None
    known = ", ".join(sorted(server.servers))
    if not known:
        raise Refused("None of the modules in WAYPOST_AGENTS declares an McpServer.")
    if unknown := [name for name in names if name not in server.servers]:
        raise Refused(f"There is no MCP server named {unknown[0]!r}. The code declares {known}.")
    return [server.servers[name] for name in dict.fromkeys(names or sorted(server.servers))]


def _stored(one: server.Server) -> Catalog:
    try:
        return catalog.read(one.path)
    except (OSError, ValueError):
        return {}


def _changes(old: Catalog, new: Catalog) -> list[dict[str, str]]:
    found = []
    for name in sorted(old | new):
        change, detail = "added" if name not in old else "removed" if name not in new else "unchanged", ""
        if change == "unchanged" and old[name].digest != new[name].digest:
            change, detail = "changed", old[name].changes_to(new[name])
        elif change == "unchanged" and old[name] != new[name]:
            change = "reworded"
        found.append({"name": name, "change": change, "detail": detail})
    return found


def _lines(data: list[dict[str, Any]]) -> Iterator[str]:
    for one in data:
        yield f"{one['server']}: {one['catalog']}"
        for tool in one["tools"]:
            yield f"  {tool['change']:<10}{tool['name']}  {tool['detail']}".rstrip()
