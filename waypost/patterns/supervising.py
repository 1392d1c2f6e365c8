"""A supervisor hands briefs to specialists. Each is a child run that shares nothing of the supervisor's context."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from waypost import Artifact
from waypost.patterns.looping import LoopOptions, ToolLoop
from waypost.patterns.toolbox import Function
from waypost.patterns.wording import as_text, bullets, joined, section, shortened

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")

SUMMARY_CHARACTERS = 1000

SUPERVISING = (
    "You lead specialists, which you call like tools. A specialist knows nothing but what you pass to it, "
    "so make each brief complete. Call several in one turn when their work is independent."
)
REPORTING = "End with a short report of what you found and did."


@dataclass(frozen=True)
class Report:
    """What a specialist gives back: little text, and references to whatever is large."""

    summary: str
    artifacts: tuple[Artifact, ...] = ()


@overload
def supervise(
    task: str, specialists: Sequence[Function], *, tools: Sequence[Function] = (), **options: Unpack[LoopOptions]
) -> str: ...
@overload
def supervise(
    task: str,
    specialists: Sequence[Function],
    *,
    tools: Sequence[Function] = (),
    output: "TypeForm[T]",
    **options: Unpack[LoopOptions],
) -> T: ...
@overload
def supervise(
    task: str,
    specialists: Sequence[Function],
    *,
    tools: Sequence[Function] = (),
    output: Any,
    **options: Unpack[LoopOptions],
) -> Any: ...
def supervise(
    task: str,
    specialists: Sequence[Function],
    *,
    tools: Sequence[Function] = (),
    instructions: str | None = None,
    **options: Any,
) -> Any:
    """A tool loop whose model can also start these agents. It takes the options of `tool_loop`."""
    if not specialists:
        raise ValueError("A supervisor needs at least one specialist.")
    return ToolLoop(task, tools, specialists, instructions=joined(SUPERVISING, instructions), **options).answer()


def specialist(
    brief: str,
    tools: Sequence[Function],
    *,
    artifacts: Sequence[Artifact] = (),
    instructions: str | None = None,
    **options: Any,
) -> Report:
    """The body of a specialist's agent: a tool loop on the brief. It takes the options of `tool_loop` but `output`."""
    given = bullets(as_text(dataclasses.asdict(artifact)) for artifact in artifacts)
    task = joined(brief, section("Artifacts", given))
    work = ToolLoop(
        task, tools, artifacts=artifacts, instructions=joined(instructions, REPORTING), output=str, **options
    )
    answer = work.answer()
    made = [artifact for artifact in work.state.artifacts if artifact not in artifacts]
    if len(answer) > SUMMARY_CHARACTERS:
        made.append(Artifact.create(answer.encode(errors="replace"), name="report.txt"))
    return Report(shortened(answer, SUMMARY_CHARACTERS), tuple(made))
