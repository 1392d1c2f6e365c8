"""What agents hold of a conversation with a model. Importable before Django is set up."""

import inspect
from dataclasses import dataclass, field
from typing import Any, Literal

from waypost.runs import codec
from waypost.runs.declarations.definitions import Definition

INVALID_JSON = "INVALID_JSON"


@codec.always_restore
@dataclass(frozen=True)
class ToolRequest:
    """A call that a model asks for. If it wrote no JSON object, `arguments` is `{"INVALID_JSON": its text}`."""

    id: str
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def invalid(self) -> bool:
        return INVALID_JSON in self.arguments


@codec.always_restore
@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ToolRequest, ...] = ()
    # In a tool's message: the request that it answers.
    call_id: str | None = None
    # What the provider needs to see again, such as signed thinking. Pass it on as it is.
    opaque: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "calls", tuple(self.calls))
        if self.role not in ("user", "assistant", "tool"):
            raise ValueError(f'The role of a Message is "user", "assistant" or "tool", not {self.role!r}.')
        if not isinstance(self.text, str):
            raise TypeError(f"The text of a Message must be a str, not {type(self.text).__name__}.")
        if (self.role == "tool") != bool(self.call_id):
            raise ValueError("A tool's Message needs a call_id, and no other Message takes one.")
        if self.calls and self.role != "assistant":
            raise ValueError("Only an assistant's Message can hold calls.")


@codec.always_restore
@dataclass(frozen=True)
class ToolSpec:
    """A tool as a model sees it. `schema` is the JSON Schema of its arguments."""

    name: str
    description: str
    schema: dict[str, Any]


def short_hash(value: Any) -> str:
    """The version of instructions or a schema."""
    return codec.fingerprint(value)[2:10]


def spec_of(definition: Definition) -> ToolSpec:
    return ToolSpec(definition.name, inspect.getdoc(definition.function) or "", definition.parameters.schema)


@codec.always_restore
@dataclass(frozen=True)
class ModelInfo:
    name: str
    # As "provider:model".
    model: str
    context_size: int
    max_tokens: int
