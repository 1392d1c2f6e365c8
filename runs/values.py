"""Values that agents hold. Importable before Django is set up."""

import io
import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from typing import IO, Any, BinaryIO, Generic, TypeVar

from waypost.runs import codec, conf, context, limits, tenancy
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


class _Default(str):
    """Can be told from the same text given by a caller."""


# A file's own name takes its place.
UNNAMED = _Default("artifact")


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
    def create(
        cls, data: bytes | str | os.PathLike[str] | IO[Any], *, name: str = UNNAMED, media_type: str | None = None
    ) -> "Artifact":
        """Stores bytes, text, or all of a file, given open or as a `Path`. This is safe to repeat anywhere."""
        conf.require_django("Artifact.create")
        from waypost.runs.state import streaming

        session = context.session()
        with ExitStack() as opened:
            file = opened.enter_context(open(data, "rb")) if isinstance(data, os.PathLike) else _as_file(data)
            name = name_of(getattr(file, "name", None)) if name is UNNAMED else name
            media_type = labelled(name, media_type)
            if isinstance(data, os.PathLike):
                streaming.require_bearable(os.fstat(file.fileno()).st_size, name)
            if session and session.dry_run:
                digest, size = streaming.measure(file, name)
            else:
                digest, size = streaming.save(file, streaming.Keeper(session and session.run.id, name, media_type))
        return Artifact(digest, size, name, media_type)

    @off_loop
    def open(self) -> BinaryIO:
        """A binary file that can seek, and that holds a few megabytes in memory whatever its size."""
        conf.require_django("Artifact.open")
        from waypost.runs.state import streaming
        from waypost.runs.text import clean

        session = context.session()
        return streaming.open(clean(self.digest), self.name, [session.run.tenant] if session else tenancy.visible())

    @off_loop
    def read(self) -> bytes:
        """All its bytes, up to 64 MB."""
        with self.open() as file:
            # Not `self.size`, which anybody may have written.
            if (size := file.seek(0, io.SEEK_END)) > limits.VALUE_BYTES:
                raise BadArtifact(
                    f"{self.name} takes {size:,} bytes, and only {limits.VALUE_BYTES:,} are read into memory at once. "
                    "Read it in pieces, with open()."
                )
            file.seek(0)
            return file.read(size)


def _as_file(data: Any) -> IO[Any]:
    if not hasattr(data, "read"):
        if data is not None:
            with suppress(TypeError):
                return io.BytesIO(data.encode() if isinstance(data, str) else data)
        raise BadArtifact(f"An artifact is made of bytes, text, a Path or a file, not {data!r:.60}.")
    if getattr(data, "closed", False) or not getattr(data, "readable", lambda: True)():
        raise BadArtifact(f'{data!r:.100} is not open for reading. Open it with "rb" or "w+b".')
    return data


def name_of(path: object) -> str:
    name = os.path.basename(path) if isinstance(path, str | os.PathLike) else ""
    return os.fsencode(name).decode(errors="replace")[-limits.NAME_CHARACTERS :] or "artifact"


def labelled(name: str, media_type: str | None = None) -> str:
    """Checks an artifact's name, and returns its media type."""
    import mimetypes

    from waypost.runs.text import require_label

    try:
        guess = mimetypes.MimeTypes().guess_type(require_label(name, "An artifact's name"))[0]
        return require_label(media_type or guess or "application/octet-stream", "A media type")
    except Refused as error:
        raise BadArtifact(str(error)) from None
