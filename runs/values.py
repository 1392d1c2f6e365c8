"""Values that agents hold. Importable before Django is set up."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from waypost.runs import codec, context, limits, readiness
from waypost.runs.durations import Duration, optional_timedelta

T = TypeVar("T")


@dataclass(frozen=True)
class Done(Generic[T]):
    """Returned by a loop's function to end the loop with this value."""

    value: T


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


@codec.always_restore
@dataclass(frozen=True)
class Child:
    """A run started with `spawn`."""

    id: str
    agent: str
    version: int

    def result(self, timeout: Duration | None = None) -> Any:
        """Waits for the child. Raises ChildFailed if it failed or was cancelled, and TimedOut at the timeout."""
        scope = context.scope("A child's result")
        from waypost.runs.engine import children

        return children.result(scope, self, optional_timedelta(timeout, "timeout", allow_zero=True))


@codec.always_restore
@dataclass(frozen=True)
class Artifact:
    """A reference to stored bytes, cheap to pass between steps and runs."""

    digest: str
    size: int
    name: str
    media_type: str

    @classmethod
    def create(cls, data: bytes | str, *, name: str = "artifact", media_type: str | None = None) -> "Artifact":
        """Stores the bytes. Equal bytes are stored once, so this is safe to repeat anywhere."""
        readiness.require_django("Artifact.create")
        from waypost.runs.state import blobs

        content = data.encode() if isinstance(data, str) else bytes(data)
        artifact = artifact_of(content, name, media_type)
        session = context.session()
        if session is None:
            blobs.save(None, content)
        elif not session.rehearsal:
            session.journal.read(lambda: blobs.save(session.run.id, content, name, artifact.media_type))
        return artifact

    def read(self) -> bytes:
        readiness.require_django("Artifact.read")
        from waypost.runs.state import blobs

        session = context.session()
        return session.journal.read(lambda: blobs.read(self.digest)) if session else blobs.read(self.digest)


def artifact_of(content: bytes, name: str, media_type: str | None = None) -> Artifact:
    """The reference alone. Storing the bytes is left to the caller."""
    import mimetypes

    from waypost.runs.text import require_label

    if len(content) > limits.VALUE_BYTES:
        raise ValueError(f"An artifact may take {limits.VALUE_BYTES:,} bytes, and {name} takes {len(content):,}.")
    guess = mimetypes.MimeTypes().guess_type(require_label(name, "An artifact's name"))[0]
    media_type = require_label(media_type or guess or "application/octet-stream", "A media type")
    return Artifact(codec.digest(content), len(content), name, media_type)
