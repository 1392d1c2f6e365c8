"""Writes a request's transcript, in the statements that reserve and book it.

A list of messages would grow with every turn. So messages are folded into stretches, and those into longer ones, and a
request names only the few that make it up. Where a stretch ends depends on its content, not its place, so a history
that is trimmed or edited still shares nearly all its stretches with the one before.
"""

import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    BinaryContent,
    FileUrl,
    ModelMessage,
    ModelResponse,
    RetryFeedbackPart,
    RetryPromptPart,
    SystemPromptPart,
    TextContent,
    TextPart,
    ThinkingPart,
    UserPromptPart,
)

from waypost.runs import codec
from waypost.runs.database import prepared
from waypost.runs.declarations import registry
from waypost.runs.declarations.parameters import masked
from waypost.runs.declarations.secrets import masked_in
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.masking import MASK, diagnostic
from waypost.tools.llm import transcripts, wire
from waypost.tools.llm.catalog import Entry
from waypost.tools.llm.client import Request
from waypost.tools.llm.question import sendable_name
from waypost.tools.llm.values import INVALID_JSON

# A stretch ends at one passage in four, which keeps a request's list shortest, and at the latest with this many.
LAST_DIGITS, LONGEST_STRETCH = "048c", 16
# What a pass remembers, so that a turn costs only its new messages.
CONVERSATIONS_REMEMBERED, DIGESTS_REMEMBERED = 32, 50_000
# With more passages than this, as after a resume, it pays to ask which are stored.
SENT_UNASKED = 32

# Parts of a fenced statement.
PASSAGES = """passage AS (
    INSERT INTO waypost_passage (run_id, digest, body, parts) SELECT id, digest, coalesce(body, ''), parts
    FROM fence, jsonb_to_recordset(%(passages)s::jsonb) AS new (digest uuid, body text, parts uuid[])
    ON CONFLICT DO NOTHING
)"""
ASKED = f"""{PASSAGES}, transcript AS (
    INSERT INTO waypost_transcript (run_id, step_key, charge_id, instructions, tools, messages)
    SELECT run_id, step_key, id, %(instructions)s::uuid, %(tools)s::uuid, %(messages)s::uuid[]
    FROM charge WHERE %(messages)s::uuid[] IS NOT NULL
)"""
REPLIED = f"""{PASSAGES}, transcript AS (
    UPDATE waypost_transcript SET thinking = %(thinking)s::uuid, reply = %(reply)s::uuid
    WHERE run_id = %(run)s AND charge_id = %(charge)s AND EXISTS (SELECT FROM fence)
)"""
NOTHING = dict.fromkeys(("instructions", "tools", "messages", "thinking", "reply")) | {"passages": "[]"}
STORED = "SELECT digest FROM waypost_passage WHERE run_id = %s AND digest = ANY(%s::uuid[])"


class Said(NamedTuple):
    """A message in a form that is quick to make and to compare."""

    role: str
    text: str
    # Each as its id, name and arguments in JSON.
    calls: tuple[tuple[str, str, str], ...] = ()
    # In a tool's message: the id and name of the call that it answers.
    answers: tuple[str, str] | None = None


class Conversation(NamedTuple):
    said: list[Said]
    # The unfinished stretch of messages, that of their stretches, and so on.
    levels: list[list[str]]


@dataclass
class Memory:
    stored: set[str] = field(default_factory=set)
    conversations: tuple[Conversation, ...] = ()


class Transcriber:
    """Gives the values for ASKED and REPLIED. `committed` follows each."""

    def __init__(self, step: LiveStep, request: Request, named: Entry) -> None:
        self._step = step
        self._memory: Memory = step.session.memo.setdefault("transcripts", Memory())
        self._new: dict[str, dict[str, Any]] = {}
        self._is_kept = False
        self._offered = {
            tool.name: self._declared_for(tool.name, tool.parameters_json_schema.get("properties", ()))
            for tool in request.parameters.function_tools
        }
        self._asked = self._prepare(request) if named.row.transcripts else {}

    def _prepare(self, request: Request) -> dict[str, Any]:
        """Before any lock is taken."""
        step, said = self._step, list(said_in(request.messages))
        earlier = self._earlier = self._start_of(said)
        self._conversation = Conversation(said, [list(level) for level in earlier.levels])
        for one in said[len(earlier.said) :]:
            self._push(self._add(self._message(one)))
        instructions = "\n\n".join(wire.instructions_of(request.messages, request.parameters))
        asked = {
            "instructions": self._add(instructions) if instructions else None,
            "tools": self._add(tools) if (tools := self._tools(request)) else None,
            "messages": [digest for level in reversed(self._conversation.levels) for digest in level],
        }
        if len(self._new) > SENT_UNASKED:
            for (digest,) in step.journal.read(lambda: prepared.rows(STORED, [step.session.run.id, list(self._new)])):
                del self._new[digest.hex]
                self._memory.stored.add(digest.hex)
        return asked

    def asked(self, answering: Entry) -> dict[str, Any]:
        """Nothing is kept if the named model or the fallback that stands in for it keeps none."""
        self._is_kept = bool(self._asked) and answering.row.transcripts
        return self._asked | self._passages() if self._is_kept else NOTHING

    def replied(self, response: ModelResponse) -> dict[str, Any]:
        if not self._is_kept:
            return NOTHING
        *thinking, answer = (self._add(self._message(one)) for one in said_in([response]))
        return {"thinking": next(iter(thinking), None), "reply": answer} | self._passages()

    def secret_arguments(self, response: ModelResponse) -> list[str]:
        calls = ((call.tool_name, wire.arguments_in(call.args_as_json_str())) for call in response.tool_calls)
        return sorted({secret for call in calls for secret in self._secret_in(*call)})

    def committed(self) -> None:
        if not self._is_kept:
            return
        memory = self._memory
        if len(memory.stored) > DIGESTS_REMEMBERED:
            memory.stored = set()
        memory.stored.update(self._new)
        self._new = {}
        others = (one for one in memory.conversations if one is not self._earlier and one is not self._conversation)
        memory.conversations = (self._conversation, *others)[:CONVERSATIONS_REMEMBERED]

    def _start_of(self, said: list[Said]) -> Conversation:
        """The latest conversation of this pass that these messages continue."""
        for one in self._memory.conversations:
            if one.said[-1:] == said[len(one.said) - 1 : len(one.said)] and one.said == said[: len(one.said)]:
                return one
        return Conversation([], [])

    def _push(self, digest: str, depth: int = 0) -> None:
        levels = self._conversation.levels
        if depth == len(levels):
            levels.append([])
        (stretch := levels[depth]).append(digest)
        if len(stretch) == LONGEST_STRETCH or (len(stretch) > 1 and digest[-1] in LAST_DIGITS):
            levels[depth] = []
            self._push(self._add(stretch, "parts"), depth + 1)

    def _add(self, value: Any, column: str = "body") -> str:
        digest = hashlib.sha256(f"{column}{json.dumps(value, default=repr)}".encode()).hexdigest()[:32]
        if digest not in self._memory.stored:
            self._new[digest] = {"digest": digest, column: value}
        return digest

    def _passages(self) -> dict[str, str]:
        passages = [one | {"body": _stored(one["body"])} if "body" in one else one for one in self._new.values()]
        return {"passages": json.dumps(passages)}

    def _message(self, said: Said) -> dict[str, Any]:
        message: dict[str, Any] = {"role": said.role, "text": said.text}
        secrets = chain.from_iterable(self._offered.values())
        if said.role == "assistant" and said.text[:1] == "{" and any(f'"{one}"' in said.text for one in secrets):
            message["text"] = MASK  # A repair quotes a call's arguments as text.
        if said.answers and self._declared:
            message["text"] = self._result(said.text, said.answers[0])
        if said.calls:
            message["calls"] = [self._call(*call) for call in said.calls]
        return message | dict(zip(("call_id", "name"), said.answers or (), strict=False))

    def _result(self, text: str, call_id: str) -> str:
        """The refusal of a call may quote its arguments, and the run learns only the secrets of calls that it makes."""
        name, given = self._calls_by_id.get(call_id, ("", ""))
        secret = self._secret_in(name, arguments := wire.arguments_in(given))
        return masked_in(text, arguments, secret and [*secret, INVALID_JSON])

    @cached_property
    def _calls_by_id(self) -> dict[str, tuple[str, str]]:
        return {id: (name, given) for one in self._conversation.said for id, name, given in one.calls}

    def _call(self, id: str, name: str, text: str) -> dict[str, Any]:
        """The fingerprint is that of the step which carries the call out, and is never shown."""
        arguments = wire.arguments_in(text)
        try:
            fingerprint = codec.fingerprint(arguments)
        except codec.Unstorable:
            arguments, fingerprint = {INVALID_JSON: text}, ""
        secret = self._secret_in(name, arguments)
        shown = masked(arguments, secret and [*secret, INVALID_JSON])
        return {"id": id, "name": name, "arguments": shown, "fingerprint": fingerprint}

    def _tools(self, request: Request) -> dict[str, Any] | None:
        parameters, output = request.parameters, request.parameters.output_object
        tools = [
            {"name": one.name, "description": one.description, "schema": self._schema(one)}
            for one in (*parameters.function_tools, *(() if output else parameters.output_tools))
        ]
        return {"tools": tools, "output_schema": output and output.json_schema} if tools or output else None

    def _schema(self, tool: Any) -> dict[str, Any]:
        schema, secret = tool.parameters_json_schema, self._offered.get(tool.name, ())
        fields = schema.get("properties", {})
        hidden = {name: fields[name] | {"default": MASK} for name in secret if "default" in fields.get(name, ())}
        return schema | {"properties": fields | hidden} if hidden else schema

    def _secret_in(self, called: str, arguments: Collection[str]) -> list[str]:
        return self._offered.get(called) or self._declared_for(called, arguments)

    def _declared_for(self, called: str, parameters: Collection[str]) -> list[str]:
        """A framework may give a tool any name. If nothing is declared under that, its parameters tell."""
        meant = [one for one in self._declared if transcripts.may_name(called, one.name)]
        if meant:
            return [secret for one in meant for secret in one.secret]
        tools = (one for one in self._declared if one.kind == "tool")
        alike = (one for one in tools if one.parameters.extras or one.parameters.named.keys() >= {*parameters})
        found = [secret for one in alike for secret in one.secret if secret in parameters]
        is_another = found and any(called == sendable_name(one.name) for one in registry.everything("tool"))
        return [] if is_another else found

    @cached_property
    def _declared(self) -> list[Any]:
        """Those with secrets. They are left out here, since the console may not have the code that declares them."""
        return [one for one in (*registry.everything("tool"), *registry.agents()) if getattr(one, "secret", ())]


def _stored(body: Any) -> str:
    """A prompt may quote this worker's environment, which the console could not mask."""
    text = "\n".join(wire.texts_in(body))
    return wire.sendable(
        json.dumps(body if diagnostic(text) == text else _struck(body), ensure_ascii=False, default=repr)
    )


def _struck(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _struck(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_struck, value))
    return diagnostic(value) if isinstance(value, str) else value


def said_in(messages: Sequence[ModelMessage]) -> Iterator[Said]:
    for message in messages:
        if isinstance(message, ModelResponse):
            yield from _answer(message)
            continue
        for part in message.parts:
            if isinstance(part, BaseToolReturnPart):
                yield Said("tool", _result(part), (), (part.tool_call_id, part.tool_name))
            elif isinstance(part, UserPromptPart):
                yield Said("user", _text(part.content))
            elif isinstance(part, RetryPromptPart | RetryFeedbackPart):
                answers = (
                    (part.tool_call_id, part.tool_name)
                    if isinstance(part, RetryPromptPart) and part.tool_name
                    else None
                )
                yield Said("tool" if answers else "user", part.model_response(), (), answers)
            else:
                yield Said("system", part.content if isinstance(part, SystemPromptPart) else _other(part))


def _answer(response: ModelResponse) -> Iterator[Said]:
    """Its thinking apart, since a history may give the answer back without."""
    thoughts, texts, calls = [], [], []
    for part in response.parts:
        if isinstance(part, BaseToolCallPart):
            calls.append((part.tool_call_id, part.tool_name, part.args_as_json_str()))
        elif isinstance(part, ThinkingPart):
            thoughts.append(part.content)
        else:
            texts.append(part.content if isinstance(part, TextPart) else _other(part))
    if any(thoughts):
        yield Said("thinking", "\n\n".join(thoughts))
    yield Said("assistant", "\n\n".join(filter(None, texts)), tuple(calls))


def _result(part: BaseToolReturnPart) -> str:
    if isinstance(part.content, str):
        return part.content
    return _text([part.model_response_str(wrap_if_error=False), *part.files])


def _other(part: Any) -> str:
    content = _result(part) if isinstance(part, BaseToolReturnPart) else _text(getattr(part, "content", None))
    return f"[{part.part_kind}] {content}".strip()


def _text(content: Any) -> str:
    """A file is described, not kept."""
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple):
        return "\n\n".join(filter(None, map(_text, content)))
    if isinstance(content, TextContent):
        return content.content
    if isinstance(content, BinaryContent):
        return f"[{content.media_type}, {len(content.data):,} bytes, SHA-256 {codec.digest(content.data)[:16]}]"
    if isinstance(content, FileUrl):
        return f"[{content.url}]"
    return f"[{content.kind}]" if hasattr(content, "kind") else ""
