"""The three protocols of the loopback model server: one form for their requests, their rules, and their answers."""

import json
import re
from dataclasses import dataclass, field

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
SIGNATURE = "signed:"
DONE = "[DONE]"


class Malformed(ValueError):
    pass


@dataclass
class Turn:
    role: str
    text: str = ""
    # Of (id, name, arguments).
    calls: list = field(default_factory=list)
    call_id: str | None = None
    # The types of its parts that are not text, such as "document" or "thinking".
    attachments: list = field(default_factory=list)


@dataclass
class Request:
    protocol: str
    body: dict
    key: str
    instructions: str
    messages: list[Turn]
    # Each tool's JSON Schema, by its name.
    tools: dict
    max_tokens: int
    headers: dict
    number: int = 0

    @property
    def model(self):
        return self.body["model"]

    @property
    def last(self):
        return self.messages[-1].text

    @property
    def text(self):
        """All that the model is shown."""
        return "\n".join([self.instructions, *(f"{turn.text}{turn.calls or ''}" for turn in self.messages)])

    @property
    def tokens(self):
        return (len(self.text) + len(json.dumps(self.tools))) // 4 + 1

    @property
    def output_tool(self):
        return "final_result" if "final_result" in self.tools else None


def read(path, body, headers):
    protocol, reader = {
        "/v1/chat/completions": ("chat", _read_chat),
        "/v1/responses": ("responses", _read_responses),
        "/v1/messages": ("anthropic", _read_anthropic),
    }[path.partition("?")[0]]
    turns, tools = reader(body)
    limit = next((body[name] for name in body if name.startswith("max_") and name.endswith("tokens")), None)
    _require(limit, "the answer's length is not limited")
    _require(all(map(TOOL_NAME.fullmatch, tools)), f"a tool has an invalid name: {list(tools)}")
    _require(all(schema.get("type") == "object" for schema in tools.values()), "a tool's schema is not an object")
    instructions = "\n".join(turn.text for turn in turns if turn.role in ("system", "developer") and turn.text)
    messages = [turn for turn in turns if turn.role not in ("system", "developer")]
    _check_history(messages)
    key = headers.get("x-api-key") or headers.get("Authorization", "").removeprefix("Bearer ")
    return Request(
        protocol, body, key, instructions, messages, tools, limit, {name.lower(): headers[name] for name in headers}
    )


def _require(condition, problem):
    if not condition:
        raise Malformed(problem)


def _check_history(messages):
    _require(messages and messages[0].role == "user", "the history must start with a user's message")
    _require(messages[-1].role != "assistant", "the history ends with the assistant's message")
    unanswered = []
    for turn in messages:
        if turn.role == "tool":
            _require(turn.call_id in unanswered, f"the result {turn.call_id} follows no call")
            unanswered.remove(turn.call_id)
            continue
        _require(not unanswered, f"the calls {unanswered} have no result")
        _require(turn.text.strip() or turn.calls or turn.attachments, f"an empty message of the {turn.role}")
        unanswered = [call[0] for call in turn.calls]
        _require(all(TOOL_NAME.fullmatch(call[1]) for call in turn.calls), "a call has an invalid name")
    _require(not unanswered, f"the calls {unanswered} have no result")
    ids = [call[0] for turn in messages for call in turn.calls]
    _require(len(set(ids)) == len(ids), "two calls share an id")


def _turn(role, content, **more):
    parts = [{"text": content or ""}] if not isinstance(content, list) else content
    text = "\n".join(part["text"] for part in parts if "text" in part)
    return Turn(role, text, attachments=[part["type"] for part in parts if "text" not in part], **more)


def _read_chat(body):
    turns = [
        _turn(
            message["role"],
            message.get("content"),
            call_id=message.get("tool_call_id"),
            calls=[
                (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
                for call in message.get("tool_calls", ())
            ],
        )
        for message in body["messages"]
    ]
    return turns, {tool["function"]["name"]: tool["function"]["parameters"] for tool in body.get("tools", ())}


def _read_responses(body):
    turns = [Turn("system", body.get("instructions") or "")]
    for item in body["input"]:
        if item.get("type") == "function_call":
            if turns[-1].role != "assistant":
                turns.append(Turn("assistant"))
            turns[-1].calls.append((item["call_id"], item["name"], json.loads(item["arguments"])))
        elif item.get("type") == "function_call_output":
            turns.append(_turn("tool", item["output"], call_id=item["call_id"]))
        else:
            turns.append(_turn(item["role"], item["content"]))
    return turns, {tool["name"]: tool["parameters"] for tool in body.get("tools", ())}


def _read_anthropic(body):
    turns = [_turn("system", body.get("system"))]
    for message in body["messages"]:
        content = message["content"]
        blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
        kinds = [block["type"] for block in blocks]
        results = kinds.count("tool_result")
        _require(blocks and all(block.get("text", "x").strip() for block in blocks), "an empty text block")
        _require(set(kinds[:results]) <= {"tool_result"}, "tool results must come first in their message")
        for block in blocks:
            if block["type"] == "thinking":
                _require(block["signature"] == SIGNATURE + block["thinking"], "a thinking block was changed")
        turns += [_turn("tool", block["content"], call_id=block["tool_use_id"]) for block in blocks[:results]]
        used = [(block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
        if blocks[results:]:
            turns.append(_turn(message["role"], [b for b in blocks[results:] if b["type"] != "tool_use"], calls=used))
    return turns, {tool["name"]: tool["input_schema"] for tool in body.get("tools", ())}


def write(request, answer):
    made = [(f"call_{request.number}_{place}", *call) for place, call in enumerate(answer.calls)]
    counted = request.tokens, min(len(f"{answer.text}{answer.calls or ''}") // 4 + 1, request.max_tokens)
    writer = {"chat": _write_chat, "responses": _write_responses, "anthropic": _write_anthropic}[request.protocol]
    body = {"id": f"answer_{request.number}", "model": request.model} | writer(answer, made, *(answer.usage or counted))
    return body | ({"usage": None} if answer.usage is False else {}) | answer.fields


def _as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _write_chat(answer, made, tokens_in, tokens_out):
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": _as_text(arguments)}}
        for id, name, arguments in made
    ]
    message = {"role": "assistant", "content": answer.text or None} | ({"tool_calls": calls} if calls else {})
    finish = "tool_calls" if calls and answer.finish == "stop" else answer.finish
    return {
        "object": "chat.completion",
        "created": 1,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": tokens_in, "completion_tokens": tokens_out, "total_tokens": tokens_in + tokens_out},
    }


def _write_responses(answer, made, tokens_in, tokens_out):
    content = [{"type": "output_text", "text": answer.text, "annotations": []}]
    output = [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}]
    calls = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": _as_text(arguments)}
        for id, name, arguments in made
    ]
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(answer.finish)
    return {
        "object": "response",
        "created_at": 1,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "output": output * bool(answer.text) + calls,
        "usage": {
            "input_tokens": tokens_in,
            "output_tokens": tokens_out,
            "total_tokens": tokens_in + tokens_out,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _write_anthropic(answer, made, tokens_in, tokens_out):
    thinking = {"type": "thinking", "thinking": answer.thinking, "signature": SIGNATURE + answer.thinking}
    content = [thinking] * bool(answer.thinking) + [{"type": "text", "text": answer.text}] * bool(answer.text)
    for id, name, arguments in made:
        content.append(
            {"type": "tool_use", "id": id, "name": name, "input": {} if isinstance(arguments, str) else arguments}
        )
    usual = "tool_use" if made else "end_turn"
    return {
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": {"length": "max_tokens", "content_filter": "refusal"}.get(answer.finish, usual),
        "usage": {"input_tokens": tokens_in, "output_tokens": tokens_out},
    }


def as_events(request, body):
    """A whole answer's body as the events of a stream. Text comes in pieces of five characters."""
    return {"chat": _chat_events, "responses": _responses_events, "anthropic": _anthropic_events}[request.protocol](
        body
    )


def _pieces(text):
    return re.findall(".{1,5}", text or "", re.DOTALL)


def _chat_events(body):
    (choice,), head = body["choices"], body | {"object": "chat.completion.chunk", "usage": None}
    deltas = [{"content": piece} for piece in _pieces(choice["message"]["content"])]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        for piece in _pieces(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield from (head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas)
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield head | {"choices": [], "usage": body["usage"]}
    yield DONE


def _responses_events(body):
    begun = body | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield {"type": "response.created", "response": begun}
    for index, item in enumerate(body["output"]):
        is_text, place = item["type"] == "message", {"output_index": index, "item_id": item["id"], "content_index": 0}
        empty = item | ({"content": []} if is_text else {"arguments": ""})
        yield {"type": "response.output_item.added", "item": empty} | place
        kind = "response.output_text.delta" if is_text else "response.function_call_arguments.delta"
        for piece in _pieces(item["content"][0]["text"] if is_text else item["arguments"]):
            yield {"type": kind, "delta": piece, "logprobs": []} | place
        yield {"type": "response.output_item.done", "item": item} | place
    yield {"type": f"response.{body['status']}", "response": body}


def _anthropic_events(body):
    usage = body["usage"] | {"output_tokens": 1}
    yield {"type": "message_start", "message": body | {"content": [], "stop_reason": None, "usage": usage}}
    for index, block in enumerate(body["content"]):
        field = "input" if block["type"] == "tool_use" else block["type"]
        empty = block | {field: {} if field == "input" else ""}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        kind, name = ("input_json_delta", "partial_json") if field == "input" else (f"{field}_delta", field)
        for piece in _pieces(_as_text(block[field])):
            yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, name: piece}}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": body["usage"]}
    yield {"type": "message_stop"}
