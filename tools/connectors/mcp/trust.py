"""The rows in which admins say how far an MCP tool is trusted."""

from waypost.runs.text import clean, clean_json
from waypost.tools.connectors.mcp.catalog import Entry
from waypost.tools.models import McpTool


def row_for(server: str, entry: Entry, *, add: bool = True) -> McpTool:
    """Each schema of a tool has a row of its own, which starts untrusted."""
    identity = {"server": server, "name": clean(entry.name), "digest": entry.digest}
    if not add:
        return McpTool.objects.filter(**identity).first() or McpTool(**identity)
    shown = {"description": clean(entry.description), "schema": clean_json(entry.schemas)}
    return McpTool.objects.get_or_create(**identity, defaults=shown | {"hints": clean_json(entry.hints)})[0]
