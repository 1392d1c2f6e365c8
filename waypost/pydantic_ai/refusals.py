"""What an Agent can do that would act outside with no intent, no approval and no regard for observe mode."""

from collections.abc import Mapping
from typing import Any

from pydantic_ai.durable_exec import WorkspaceCall
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputContext

from waypost.frameworks.conversation import providers_tools_in

# These only read, stay in the provider's sandbox, or are carried out by a tool of the Agent's.
HARMLESS_NATIVE_TOOLS = {
    *("web_search", "x_search", "web_fetch", "file_search", "tool_search", "advisor"),
    *("code_execution", "image_generation"),
    *("memory", "computer"),
}
WORKSPACE_READS = {"ensure", "read_bytes", "stat", "list_dir", "exists", "realpath"}


def refuse_output_function(output: OutputContext) -> None:
    if output.has_function:
        raise UserError(
            f"Waypost cannot journal the output function {output.function_name or 'that it was given'}, so replay "
            "would repeat it. Make it a tool, or have the Agent return data and call it with that afterwards."
        )


def refuse_providers_actions(parameters: ModelRequestParameters, settings: Mapping[str, Any]) -> None:
    found = [type(tool).__name__ for tool in parameters.native_tools if tool.kind not in HARMLESS_NATIVE_TOOLS]
    found += [f"the setting {name}" for name, value in settings.items() if name.endswith("_native_tools") and value]
    found += providers_tools_in(settings)
    if found:
        raise UserError(
            f"With {found[0]} the provider would call tools itself, where Waypost can neither record nor hold them. "
            "Offer an MCP server as an MCPToolset, and the provider's own search or sandbox as a NativeTool."
        )


def refuse_workspace_write(call: WorkspaceCall) -> None:
    if call.method not in WORKSPACE_READS:
        raise UserError(
            f"workspace.{call.method} was called outside a tool, where nothing would keep it from being repeated. "
            "Call it from a tool that does not have durable=False."
        )


def waypost_options(tool_def: Any) -> dict[str, Any]:
    return dict((tool_def.metadata or {}).get("waypost", {}))
