"""An MCP tool as a Waypost tool. Importable before Django is set up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import Parameter
from typing import TYPE_CHECKING, Any

from waypost.runs import codec
from waypost.runs.codec import schemas
from waypost.runs.declarations.parameters import Arguments, Parameters
from waypost.tools.connectors.mcp.catalog import Entry
from waypost.tools.definitions import ToolDefinition

if TYPE_CHECKING:
    from waypost.runs.engine.session import Session


class SchemaParameters(Parameters):
    """Keyword parameters that a JSON Schema describes. Their names need not be Python's."""

    def __init__(self, function: Callable[..., Any], schema: dict[str, Any]) -> None:
        super().__init__(function)
        self.schema = {"type": "object", "properties": {}} | schema
        self.required = list(schema.get("required", ()))
        self.named = dict.fromkeys(self.schema["properties"], Parameter("_", Parameter.KEYWORD_ONLY))

    def problem(self, arguments: Arguments) -> str:
        # A server drops a misspelt argument without a word, so those are refused unless its schema invites others.
        if not {"additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref"} & set(self.schema):
            for name in arguments.keys() - self.named.keys():
                return f"{name}: there is no such parameter (it takes {', '.join(self.named) or 'none'})"
        return schemas.problem(self.schema, codec.plain(codec.to_tree(arguments)))

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        if args:
            raise TypeError(f"it takes its arguments by name ({', '.join(self.named) or 'none'})")
        if problem := self.problem(dict(kwargs)):
            raise TypeError(problem)
        return dict(kwargs)

    def _decode(self, data: bytes, build: Callable[[Any, Any], Any]) -> Arguments:
        arguments = super()._decode(data, build)
        if problem := self.problem(arguments):
            raise codec.Mismatch(problem)
        return arguments

    def ask(self, option: Callable[..., Any], arguments: Arguments) -> Any:
        """An option sees None for an argument that was left out."""
        return super().ask(option, dict.fromkeys(self.named) | arguments)


@dataclass(kw_only=True, eq=False)
class McpDefinition(ToolDefinition):
    server: str
    entry: Entry
    # Until `in_force` has heard the admins, it is the strictest of tools.
    waived: bool = False

    @cached_property
    def parameters(self) -> Parameters:
        return SchemaParameters(self.function, self.entry.input_schema)

    def reason_for_approval(self, arguments: Arguments) -> str:
        if own := super().reason_for_approval(arguments):
            return own
        return "" if self.waived else f"No admin has cleared this tool of the MCP server {self.server}."

    def in_force(self, session: "Session", step_key: str) -> ToolDefinition:
        from waypost.tools.connectors.mcp import trust

        row = session.journal.read(lambda: trust.row_for(self.server, self.entry, add=not session.dry_run))
        # A call that began as a write must end as one, or its effect would stay open.
        began = step_key in session.saved and session.journal.read(session.run.effects.filter(step_key=step_key).exists)
        keeps_ledger = began or self.lookup or self.once or self.undo or self.recheck
        read_only = row.safety == row.Safety.READ_ONLY and not keeps_ledger
        repeatable = row.safety != row.Safety.UNSAFE and not read_only
        return replace(self, waived=not row.needs_approval, read_only=read_only, repeatable=repeatable)
