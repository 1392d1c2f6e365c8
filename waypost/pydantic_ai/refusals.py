"""What an Agent can do that would act outside with no intent, no approval and no regard for observe mode."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import WorkspaceCall
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import ModelRequestParameters

from waypost.frameworks.conversation import providers_tools_in

# These only read, stay in the provider's sandbox, or are carried out by a tool of the Agent's.
HARMLESS_NATIVE_TOOLS = {
    *("web_search", "x_search", "web_fetch", "file_search", "tool_search", "advisor"),
    *("code_execution", "image_generation"),
    *("memory", "computer"),
}
WORKSPACE_READS = {"ensure", "read_bytes", "stat", "list_dir", "exists", "realpath"}


def refuse_output_functions(ctx: RunContext[Any]) -> None:
    try:
        names = list(_output_functions(ctx))
    except (AttributeError, TypeError) as error:
        raise UserError(
            f"With this version of pydantic-ai, Waypost cannot tell whether the output is a function ({error}). "
            "Install a version that Waypost's requirements allow."
        ) from error
    if names:
        raise UserError(
            f"Waypost cannot journal the output function {names[0]}, so replay would repeat it. "
            "Make it a tool, or have the Agent return data and call it with that afterwards."
        )


def _output_functions(ctx: Any) -> Iterator[str]:
    """Nothing public has the output type of one run, or a Choice's action. So pydantic-ai's version is capped."""
    schema = ctx._output_submitter.deps().output_schema
    for processor in _leaves(filter(None, [schema.toolset, schema.text_processor])):
        output = processor.get_output_context(schema)
        if output.has_function:
            yield output.function_name or "that it was given"
        elif output.object_def:
            actions = filter(callable, (processor._choice_values or {}).values())
            yield from (getattr(action, "__name__", repr(action)) for action in actions)


def _leaves(processors: Any) -> Iterator[Any]:
    for one in processors:
        yield from _leaves(one.processors.values()) if hasattr(one, "processors") else [one]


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
