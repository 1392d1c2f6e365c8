"""A framework's request to a model, put into the terms in which tools/llm journals and meters it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai.messages import (
    BinaryContent,
    DocumentUrl,
    ImageUrl,
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from waypost.frameworks.places import refuse, step_name
from waypost.runs.engine.scope import Scope
from waypost.tools.llm import calls, wire
from waypost.tools.llm.output import TOOL as OUTPUT_TOOL
from waypost.tools.llm.values import INVALID_JSON

# Those that the frameworks and pydantic-ai name alike.
SETTINGS = (
    *("temperature", "top_p", "top_k", "seed", "max_tokens", "frequency_penalty", "presence_penalty"),
    *("parallel_tool_calls", "stop_sequences", "extra_headers", "extra_body"),
)
Content = str | list[Any]


def settings_from(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in SETTINGS if given.get(name) is not None}


def providers_tools_in(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name} in extra_body" for name in ("tools", "mcp_servers") if name in (settings.get("extra_body") or ())]


def attachment(url: str, *, image: bool) -> Any:
    if url.startswith("data:"):
        return BinaryContent.from_data_uri(url)
    return ImageUrl(url) if image else DocumentUrl(url)


@dataclass
class Conversation:
    instructions: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    # Of a typed answer.
    output_schema: dict[str, Any] | None = None
    stream: bool = False
    _tools: list[ToolDefinition] = field(default_factory=list)
    _messages: list[ModelMessage] = field(default_factory=list)
    _names: dict[str, str] = field(default_factory=dict)

    def offer(self, name: str, description: str | None, schema: Mapping[str, Any], strict: bool | None = None) -> None:
        whole = {"type": "object", "properties": {}, **schema}
        self._tools.append(
            ToolDefinition(name=name, description=description, parameters_json_schema=whole, strict=strict)
        )

    def choose(self, choice: Any) -> None:
        """`choice` is "auto", "none", "required" or a tool's name."""
        if choice and self._tools:
            self.settings["tool_choice"] = choice if choice in ("auto", "none", "required") else [choice]

    def system(self, text: str) -> None:
        self._add(ModelRequest, SystemPromptPart(wire.sendable(text)))

    def user(self, content: Content) -> None:
        self._add(ModelRequest, UserPromptPart(_sendable(content)))

    def assistant(self, text: str) -> None:
        if text:
            self._add(ModelResponse, TextPart(wire.sendable(text)))

    def call(self, call_id: str, name: str, arguments: str | dict[str, Any]) -> None:
        self._names[call_id] = name
        self._add(ModelResponse, ToolCallPart(name, arguments, call_id))

    def result(self, call_id: str, content: Content) -> None:
        self._add(ModelRequest, ToolReturnPart(self._names.get(call_id, "tool"), _sendable(content), call_id))

    def _add(self, kind: Any, part: Any) -> None:
        if not self._messages or not isinstance(self._messages[-1], kind):
            self._messages.append(kind([]))
        self._messages[-1].parts = [*self._messages[-1].parts, part]

    @property
    def contents(self) -> list[Any]:
        return wire.contents_of(self._messages)

    def ask(self, scope: Scope, model: str, asker: str) -> ModelResponse:
        """A typed answer comes as JSON text, in whichever way the model gave it."""
        if found := providers_tools_in(self.settings):
            refuse(f"With {found[0]} the provider would call tools itself, unrecorded. Offer them as function tools")
        # The frameworks drop what a provider must see again beside its calls, such as signed thinking.
        whole = scope.session.memo.setdefault("whole answers", {})
        messages = [whole.get(_gist(one), one) if isinstance(one, ModelResponse) else one for one in self._messages]
        name = step_name(f"{asker}.request")
        options: Any = {"model": model, "name": name, "identity": self.contents, "stream": self.stream}
        response = calls.request(scope, messages, self._parameters(), self.settings, **options)
        response = _with_output_as_text(response) if self.output_schema else response
        if response.tool_calls:
            whole[_gist(response)] = response
        return response

    def _parameters(self) -> ModelRequestParameters:
        parameters = ModelRequestParameters(
            function_tools=self._tools,
            instruction_parts=[InstructionPart(wire.sendable(self.instructions))] if self.instructions else None,
        )
        if (schema := self.output_schema) is None:
            return parameters
        tool = ToolDefinition(
            name=OUTPUT_TOOL, description="Give the answer.", parameters_json_schema=schema, kind="output"
        )
        output = OutputObjectDefinition(schema, OUTPUT_TOOL)
        return replace(
            parameters, output_mode="auto", output_object=output, output_tools=[tool], allow_text_output=False
        )


def parsed(arguments: Any) -> dict[str, Any] | None:
    """None if the model wrote no JSON object."""
    return None if INVALID_JSON in (found := wire.arguments_in(arguments)) else found


def _sendable(content: Content) -> Content:
    if isinstance(content, list) and not all(isinstance(one, str) for one in content):
        return [wire.sendable(one) if isinstance(one, str) else one for one in content]
    return wire.sendable(content if isinstance(content, str) else "\n\n".join(content)) or "(empty)"


def _gist(response: ModelResponse) -> str:
    requested = [[one.tool_call_id, one.tool_name, parsed(one.args)] for one in response.tool_calls]
    return json.dumps([response.text or "", requested], default=str)


def _with_output_as_text(response: ModelResponse) -> ModelResponse:
    """An answer that is given beside other calls has not seen their results, so it is dropped."""
    outputs = [one for one in response.tool_calls if one.tool_name == OUTPUT_TOOL]
    if outputs and len(outputs) == len(response.tool_calls):
        return replace(response, parts=[TextPart(outputs[0].args_as_json_str())])
    return replace(response, parts=[one for one in response.parts if one not in outputs])
