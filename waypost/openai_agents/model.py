"""Has a Waypost model answer the SDK's requests."""

from collections.abc import AsyncIterator
from typing import Any

from agents import ItemHelpers, Model, ModelResponse, Usage
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputRefusal,
    ResponseOutputText,
    ResponseTextDeltaEvent,
    ResponseUsage,
)

from waypost.frameworks.conversation import Content, Conversation, attachment, settings_from
from waypost.frameworks.places import refuse
from waypost.openai_agents.tools import DurableTool
from waypost.runs.engine import coroutines

# The SDK's own mark for an item that has no id at OpenAI.
NO_ID = "__fake_id__"
USAGE = ("input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details", "total_tokens")
# By the SDK's names. Other providers pass over them.
OPENAIS_SETTINGS = {
    "store": "openai_store",
    "verbosity": "openai_text_verbosity",
    "truncation": "openai_truncation",
    "user": "openai_user",
    "service_tier": "openai_service_tier",
}


class WaypostModel(Model):
    def __init__(self, entry: str, *, streams: bool = False, next_run_streams: bool = False) -> None:
        self.entry, self.asker = entry, "agent"
        self.streams, self.next_run_streams = streams, next_run_streams

    async def get_response(
        self,
        system_instructions: str | None,
        input: Any,
        model_settings: Any,
        tools: Any,
        output_schema: Any,
        handoffs: Any,
        tracing: Any,
        **kept_by_openai: Any,
    ) -> ModelResponse:
        if used := [name for name in ("previous_response_id", "conversation_id", "prompt") if kept_by_openai.get(name)]:
            refuse(
                f"With {used[0]}, a part of the request is kept at OpenAI, where no budget can measure it. "
                "Give the agent instructions, and its history as input or as a session"
            )
        if model_settings.timeout:
            refuse("The timeout of ModelSettings would not run out on replay as it first did. Use asyncio.timeout")
        conversation = Conversation(system_instructions, _settings(model_settings), stream=self.streams)
        for tool in tools:
            if not isinstance(tool, DurableTool):
                refuse(
                    f"Waypost can neither record nor hold the calls of {tool.name} ({type(tool).__name__}). "
                    "Put a function tool in the agent's tools"
                )
            conversation.offer(tool.name, tool.description, tool.params_json_schema, tool.strict_json_schema)
        for one in handoffs:
            conversation.offer(one.tool_name, one.tool_description, one.input_json_schema, one.strict_json_schema)
        conversation.choose(model_settings.tool_choice)
        if output_schema and not output_schema.is_plain_text():
            conversation.output_schema = output_schema.json_schema()
        for item in [{"role": "user", "content": input}] if isinstance(input, str) else input:
            _add(conversation, item)
        asker = self.asker
        answer = await coroutines.call(lambda scope: conversation.ask(scope, self.entry, asker), abandon=True)
        tokens = answer.usage
        usage = Usage(
            requests=1,
            input_tokens=tokens.input_tokens,
            output_tokens=tokens.output_tokens,
            total_tokens=tokens.total_tokens,
        )
        return ModelResponse(output=_items(answer), usage=usage, response_id=None)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """The events come when the whole answer is recorded."""
        answer = await self.get_response(*args, **kwargs)
        if text := ItemHelpers.extract_last_text(answer.output[0]):
            place: Any = {"item_id": NO_ID, "output_index": 0, "content_index": 0, "sequence_number": 0}
            yield ResponseTextDeltaEvent(delta=text, logprobs=[], type="response.output_text.delta", **place)
        usage = ResponseUsage(**{name: getattr(answer.usage, name) for name in USAGE})
        response = Response.model_construct(id=NO_ID, output=answer.output, status="completed", usage=usage)
        yield ResponseCompletedEvent(response=response, sequence_number=1, type="response.completed")


def _settings(given: Any) -> dict[str, Any]:
    named = vars(given) | (given.extra_args or {})
    settings = settings_from(named)
    settings |= {ours: named[name] for name, ours in OPENAIS_SETTINGS.items() if named.get(name) is not None}
    if effort := given.reasoning and given.reasoning.effort:
        settings["thinking"] = effort != "none" and effort
    return settings


def _add(conversation: Conversation, item: Any) -> None:
    match item:
        case {"type": "function_call"}:
            conversation.call(item["call_id"], item["name"], item["arguments"])
        case {"type": "function_call_output"}:
            conversation.result(item["call_id"], _content(item["output"]))
        case {"role": "user"}:
            conversation.user(_content(item["content"]))
        case {"role": "assistant" | "system" | "developer" as role}:
            text = "".join(_content(item["content"]))
            conversation.assistant(text) if role == "assistant" else conversation.system(text)
        case {"type": "reasoning"}:
            pass  # Only the model that wrote it could read it.
        case _:
            refuse(f"The input holds an item of the type {item.get('type')}, which only OpenAI can read. Leave it out")


def _content(content: Any) -> Content:
    return content if isinstance(content, str) else list(map(_part, content))


def _part(part: Any) -> Any:
    match part:
        case {"text": str(text)} | {"refusal": str(text)}:
            return text
        case {"image_url": str(url)}:
            return attachment(url, image=True)
        case {"file_url": str(url)}:
            return attachment(url, image=False)
        case {"file_data": str(data)}:
            return attachment(data if data.startswith("data:") else f"data:application/pdf;base64,{data}", image=False)
    refuse(f"A message holds a part of the type {part.get('type')} with no text, data or URL. Give it one of these")


def _items(answer: Any) -> list[Any]:
    items: list[Any] = [
        ResponseFunctionToolCall(
            id=NO_ID,
            call_id=call.tool_call_id,
            name=call.tool_name,
            arguments=call.args_as_json_str(),
            type="function_call",
        )
        for call in answer.tool_calls
    ]
    if items and not answer.text:
        return items
    content: Any = ResponseOutputText(text=answer.text or "", annotations=[], type="output_text")
    if answer.finish_reason == "content_filter":
        content = ResponseOutputRefusal(refusal="The provider withheld the answer.", type="refusal")
    message = ResponseOutputMessage(id=NO_ID, content=[content], role="assistant", status="completed", type="message")
    return [message, *items]
