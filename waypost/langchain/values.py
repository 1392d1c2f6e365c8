"""LangChain's messages and commands as values that the journal can store."""

import dataclasses
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, message_to_dict, messages_from_dict
from langgraph.types import Command, Overwrite, Send

MARK = "langchain"


def storable(value: Any) -> Any:
    match value:
        case BaseMessage():
            fields = message_to_dict(value)
            # An artifact would be dumped as a plain dict.
            fields["data"] |= {"artifact": value.artifact} if hasattr(value, "artifact") else {}
        case Document():
            fields = {"page_content": value.page_content, "metadata": value.metadata, "id": value.id}
        case Send():
            fields = {"node": value.node, "arg": value.arg}
        case Command() | Overwrite():
            fields = {one.name: getattr(value, one.name) for one in dataclasses.fields(value) if one.init}
        case _:
            return _each(storable, value)
    kind = next(name for name, (kind, _) in BUILDERS.items() if isinstance(value, kind))
    return {MARK: kind, "fields": _each(storable, fields)}


def restored(stored: Any) -> Any:
    if isinstance(stored, dict) and stored.keys() == {MARK, "fields"}:
        return BUILDERS[stored[MARK]][1](**_each(restored, stored["fields"]))
    return _each(restored, stored)


def _each(convert: Any, value: Any) -> Any:
    if type(value) is dict:
        return {name: convert(item) for name, item in value.items()}
    return type(value)(map(convert, value)) if type(value) in (list, tuple) else value


BUILDERS: dict[str, tuple[type, Any]] = {
    "message": (BaseMessage, lambda **fields: messages_from_dict([fields])[0]),
    **{kind.__name__: (kind, kind) for kind in (Document, Send, Command, Overwrite)},
}
