"""LangChain's messages and commands as values that the journal can store."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, message_to_dict, messages_from_dict
from langgraph.types import Command, Overwrite, Send

MARK = "langchain"


def storable(value: Any, ids: Sequence[str | None] = ()) -> Any:
    """`ids` are those of the graph's messages. Each replay draws others, so they are stored by their place."""
    match value:
        case BaseMessage():
            fields = message_to_dict(value)
            fields["data"]["id"] = ids.index(value.id) if value.id and value.id in ids else value.id
            # An artifact would be dumped as a plain dict.
            fields["data"] |= {"artifact": value.artifact} if hasattr(value, "artifact") else {}
        case Document():
            fields = {"page_content": value.page_content, "metadata": value.metadata, "id": value.id}
        case Send():
            fields = {"node": value.node, "arg": value.arg}
        case Command() | Overwrite():
            fields = {one.name: getattr(value, one.name) for one in dataclasses.fields(value) if one.init}
        case _:
            return _each(storable, value, ids)
    kind = next(name for name, (kind, _) in BUILDERS.items() if isinstance(value, kind))
    return {MARK: kind, "fields": _each(storable, fields, ids)}


def restored(stored: Any, ids: Sequence[str | None] = ()) -> Any:
    if not (isinstance(stored, dict) and stored.keys() == {MARK, "fields"}):
        return _each(restored, stored, ids)
    fields = _each(restored, stored["fields"], ids)
    if isinstance(place := fields.get("data", {}).get("id"), int):
        fields["data"]["id"] = ids[place]
    return BUILDERS[stored[MARK]][1](**fields)


def _each(convert: Any, value: Any, ids: Sequence[str | None]) -> Any:
    if type(value) is dict:
        return {name: convert(item, ids) for name, item in value.items()}
    return type(value)(convert(item, ids) for item in value) if type(value) in (list, tuple) else value


BUILDERS: dict[str, tuple[type, Any]] = {
    "message": (BaseMessage, lambda **fields: messages_from_dict([fields])[0]),
    **{kind.__name__: (kind, kind) for kind in (Document, Send, Command, Overwrite)},
}
