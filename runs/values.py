"""Values that agents hold. Importable before Django is set up."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Generic, TypeVar

from waypost.runs import codec, conf, context, limits
from waypost.runs.awaiting import off_loop
from waypost.runs.errors import BadArtifact, Refused

T = TypeVar("T")


@dataclass(frozen=True)
class Done(Generic[T]):
    """Returned by a loop's function to end the loop with this value."""

    value: T


@dataclass(frozen=True)
class Signal:
    """For `submit` to send. The same name, key and payload are sent once."""

    name: str
    payload: Any = None
    key: str | None = None


class Kind(StrEnum):
    """Of a stream's entries."""

    TEXT = "text"
    DONE = "done"
    DATA = "data"
    RESET = "reset"
    GAP = "gap"
    END = "end"


@dataclass(frozen=True)
class Entry:
    """One entry of a run's stream, with its secrets masked."""

    id: int
    kind: str
    # The key of the call that added it, and which of that call's tries. Neither is set for `gap` and `end`.
    step: str = ""
    attempt: int = 0
    data: Any = None


@dataclass(frozen=True)
class RunInfo:
    id: str
    agent: str
    submitter: str | None
    # Of the step or tool that asks, from 1. In the agent's own code it is always 1, so that replay agrees.
    attempt: int
    observe: bool
    # The names of the tools that it may call, or None if it may call any.
    tools: frozenset[str] | None = None
    # The scopes of memory that its agent declares.
    memory: tuple[str, ...] = ()
    tenant: str | None = None
    labels: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Recorded:
    """A finished call of this run, as the journal has it."""

    key: str
    kind: str
    name: str
    # As plain JSON, with secrets masked and long values shortened.
    arguments: Any
    # The arguments that were used in their place, if a reviewer edited the call.
    edited: dict[str, Any] | None
    # What the call raised in the agent.
    error: Exception | None
    # Whether it changed something outside, or would have but for observe mode.
    acted: bool
    _output: bytes = field(repr=False)

    @property
    def json(self) -> Any:
        """The result as plain JSON."""
        return codec.readable(self._output)

    def result(self, annotation: Any = Any) -> Any:
        """The result as that type. Raises the call's error if it had one."""
        if self.error:
            raise self.error
        return codec.decode(self._output, annotation)


@codec.always_restore
@dataclass(frozen=True)
class Artifact:
    """A reference to stored bytes, cheap to pass between steps and runs."""

    digest: str
    size: int
    name: str
    media_type: str

    @classmethod
    @off_loop
    def create(cls, data: bytes | str, *, name: str = "artifact", media_type: str | None = None) -> "Artifact":
        """Stores the bytes. Equal bytes are stored once, so this is safe to repeat anywhere."""
        conf.require_django("Artifact.create")
        from waypost.runs.state import blobs

        content = data.encode() if isinstance(data, str) else bytes(data)
        artifact = artifact_of(content, name, media_type)
        session = context.session()
        if session is None:
            blobs.save(None, content)
        elif not session.dry_run:
            session.journal.read(lambda: blobs.save(session.run.id, content, name, artifact.media_type))
        return artifact

    @off_loop
    def read(self) -> bytes:
        conf.require_django("Artifact.read")
        from waypost.runs.state import blobs

        session = context.session()
        return session.journal.read(lambda: blobs.read(self.digest)) if session else blobs.read(self.digest)


def artifact_of(content: bytes, name: str, media_type: str | None = None) -> Artifact:
    """The reference alone. Storing the bytes is left to the caller."""
    import mimetypes

    from waypost.runs.text import require_label

    if len(content) > limits.VALUE_BYTES:
        raise BadArtifact(f"An artifact may take {limits.VALUE_BYTES:,} bytes, and {name} takes {len(content):,}.")
    try:
        guess = mimetypes.MimeTypes().guess_type(require_label(name, "An artifact's name"))[0]
        media_type = require_label(media_type or guess or "application/octet-stream", "A media type")
    except Refused as error:
        raise BadArtifact(str(error)) from None
    return Artifact(codec.digest(content), len(content), name, media_type)
