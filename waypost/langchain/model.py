"""A LangChain chat model whose every answer comes from a Waypost model."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import ensure_config
from langchain_core.utils.function_calling import convert_to_openai_tool

from waypost.frameworks.conversation import SETTINGS, Content, Conversation, attachment, parsed, settings_from
from waypost.frameworks.places import refuse, require_model_name, scope_for
from waypost.frameworks.tool_calls import declared_with_waypost
from waypost.langchain import checkpoints
from waypost.langchain.threads import plainly
from waypost.langchain.tools import function_of
from waypost.langchain.watcher import offered
from waypost.runs.engine import coroutines
from waypost.runs.errors import UsageError

DELEGATE = "Run it from the agent's own code, or from a tool with @tool_options(durable=False)"


def chat_model(name: str = "default", *, stream: bool = False, **settings: Any) -> BaseChatModel:
    """The Waypost model of that name, for a graph's nodes. `settings` are such as temperature and max_tokens."""
    require_model_name(name)
    if unknown := [one for one in settings if one not in SETTINGS]:
        raise TypeError(f"The settings of chat_model are {', '.join(SETTINGS)}, not {unknown[0]}.")
    return WaypostChatModel(entry=name, settings=settings, streams=stream)


class WaypostChatModel(BaseChatModel):
    entry: str
    settings: dict[str, Any]
    streams: bool = False
    # An answer from LangChain's cache would be in no journal.
    cache: Any = False

    @property
    def _llm_type(self) -> str:
        return "waypost"

    def bind_tools(self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any) -> Any:
        strict = kwargs.pop("strict", None)
        schemas = [convert_to_openai_tool(tool, strict=strict) for tool in tools]
        declared = [bool(declared_with_waypost(function_of(tool) or tool)) for tool in tools]
        names = [schema["function"]["name"] for schema in compress(schemas, declared)]
        return self.bind(tools=schemas, tool_choice=tool_choice, waypost_tools=names, **kwargs)

    def _generate(self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
        conversation, asker = self._conversation(messages, stop, kwargs), _asker()
        what = [conversation.contents, [str(one.text) for one in messages], self.entry]
        answer = plainly(lambda scope: conversation.ask(scope, self.entry, asker), what, run=run_manager)
        message = _message(answer, run_manager)
        if run_manager:
            run_manager.on_llm_new_token(message.text, chunk=_chunk(message))
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Any:
        conversation, asker = self._conversation(messages, stop, kwargs), _asker()
        answer = await coroutines.call(lambda scope: conversation.ask(scope, self.entry, asker), abandon=True)
        message = _message(answer, run_manager)
        if run_manager:
            await run_manager.on_llm_new_token(message.text, chunk=_chunk(message))
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _conversation(self, messages: list[BaseMessage], stop: Any, bound: dict[str, Any]) -> Conversation:
        if scope_for("A request of chat_model", DELEGATE) is None:
            raise UsageError("chat_model needs a run around it. Submit the agent, or run it with waypost.testing.")
        checkpoints.require_fit()
        conversation = Conversation(settings=self.settings | settings_from(bound | {"stop_sequences": stop}))
        conversation.stream = self.streams
        for tool in bound.get("tools") or ():
            if (function := tool.get("function")) is None:
                refuse(f"The provider would call {tool.get('type')} itself, unrecorded. Offer a function tool")
            schema = function.get("parameters", {})
            conversation.offer(function["name"], function.get("description"), schema, function.get("strict"))
            offered()[function["name"]] = function["name"] in bound.get("waypost_tools", ())
        match bound.get("tool_choice"):
            case "any" | True:
                conversation.choose("required")
            case {"function": {"name": name}} | {"name": name} | name:
                conversation.choose(name)
        conversation.output_schema = (bound.get("response_format") or {}).get("json_schema", {}).get("schema")
        for message in messages:
            _add(conversation, message)
        return conversation


def _asker() -> str:
    metadata = ensure_config().get("metadata", {})
    return metadata.get("lc_agent_name") or metadata.get("langgraph_node") or "model"


def _add(conversation: Conversation, message: BaseMessage) -> None:
    role = getattr(message, "role", message.type)
    if isinstance(message, ToolMessage):
        conversation.result(message.tool_call_id, _content(message))
    elif role in ("system", "developer"):
        conversation.system(str(message.text))
    elif isinstance(message, AIMessage) or role == "assistant":
        conversation.assistant(str(message.text))
        for call in (*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())):
            conversation.call(call["id"], call["name"], call["args"])
    else:
        conversation.user(_content(message))


def _content(message: BaseMessage) -> Content:
    return message.content if isinstance(message.content, str) else list(map(_part, message.content_blocks))


def _part(block: Any) -> Any:
    match block:
        case {"text": str(text)}:
            return text
        case {"base64": data, "mime_type": media_type}:
            return attachment(f"data:{media_type};base64,{data}", image=False)
        case {"type": "image" | "file", "url": url}:
            return attachment(url, image=block["type"] == "image")
    refuse(f"A message holds a block of the type {block.get('type')} with no text, data or URL. Give it one of these")


def _message(answer: Any, run: Any) -> AIMessage:
    valid, invalid = [], []
    for call in answer.tool_calls:
        if (arguments := parsed(call.args)) is None:
            invalid.append(invalid_tool_call(name=call.tool_name, args=str(call.args), id=call.tool_call_id))
        else:
            valid.append(tool_call(name=call.tool_name, args=arguments, id=call.tool_call_id))
    usage = {name: getattr(answer.usage, name) for name in ("input_tokens", "output_tokens", "total_tokens")}
    return AIMessage(
        answer.text or "",
        id=run and f"lc_run--{run.run_id}",
        tool_calls=valid,
        invalid_tool_calls=invalid,
        usage_metadata=usage,
        response_metadata={"model_name": answer.model_name, "finish_reason": answer.finish_reason},
    )


def _chunk(message: AIMessage) -> ChatGenerationChunk:
    """For whoever listens to a stream of tokens."""
    fields = {name: getattr(message, name) for name in ("content", "id", "tool_calls", "usage_metadata")}
    return ChatGenerationChunk(message=AIMessageChunk(**fields, chunk_position="last"))
