"""How a recorded call is put to a model."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from waypost import Artifact, Recorded, Rejected, Skip

RESULT_CHARACTERS = 4000
ARTIFACT_FIELDS = {"digest": str, "size": int, "name": str, "media_type": str}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def section(title: str, body: str) -> str:
    return f"# {title}\n{body}" if body else ""


def joined(*parts: str | None) -> str:
    return "\n\n".join(part for part in parts if part)


def bullets(lines: Any) -> str:
    return "\n".join(f"- {line}" for line in lines)


def page(text: str, reference: str, offset: int = 0) -> str:
    """A long text goes to the model a piece at a time, with the reference by which it can ask for the next."""
    end = offset + RESULT_CHARACTERS
    if end >= len(text):
        return text[offset:] or "(empty)"
    more = json.dumps({"reference": reference, "offset": end})
    return f"{text[offset:end]}\n[Cut at character {end:,} of {len(text):,}. For more, call read_result with {more}.]"


def reply(call: Recorded) -> str:
    if isinstance(call.error, Rejected):
        return f"A reviewer rejected this call, so it was not made. Their reason: {call.error.reason}"
    edit = call.edited and f"A reviewer edited this call. Its arguments were changed to {as_text(call.edited)}."
    if call.error is not None:
        outcome = "was skipped" if isinstance(call.error, Skip) else "failed"
        return joined(edit or "", f"The call {outcome}: {shortened(str(call.error), RESULT_CHARACTERS)}")
    return joined(edit or "", page(as_text(call.json), call.key))


def latest_actions(lines: list[str], counts: Mapping[str, int]) -> list[str]:
    """With the totals, where the lines are not all that was done."""
    if sum(counts.values()) <= len(lines):
        return lines
    totals = ", ".join(f"{name} {count:,} times" for name, count in counts.items())
    return [*lines, f"Those are only the latest. In all: {totals}."]


def action(call: Recorded) -> str:
    """One line for something that was done to the world, with the arguments that were really used."""
    outcome = shortened(str(call.error) if call.error else as_text(call.json), 150)
    if call.kind == "child":
        return f"A specialist gave {outcome}"
    arguments = shortened(as_text(call.edited or call.arguments), 200)
    return f"{call.name} {arguments}{' (as edited by a reviewer)' if call.edited else ''} gave {outcome}"


def artifacts_in(value: Any) -> Iterator[Artifact]:
    """The artifacts that a plain JSON value refers to."""
    if isinstance(value, dict) and {name: type(item) for name, item in value.items()} == ARTIFACT_FIELDS:
        yield Artifact(**value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from artifacts_in(item)
