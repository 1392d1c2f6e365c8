"""The end of what a step has logged."""

from datetime import UTC, datetime
from typing import Any

from waypost.runs import codec
from waypost.runs.engine.log_lines import KIND
from waypost.runs.models import Step
from waypost.runs.state import secrets

LINES_SHOWN = 500


def _lines(step: Step, most: int | None = None) -> list[dict[str, Any]]:
    """Masked anew, since a value may have become secret after it was logged."""
    entries = step.run.stream_entries.filter(kind=KIND, key=step.key).order_by("-number")
    newest, mask = list(entries.values_list("attempt", "data")[:most]), secrets.mask(step.run_id)
    lines = [codec.load(bytes(data)) | {"attempt": attempt} for attempt, data in reversed(newest)]
    return [line | {"at": datetime.fromtimestamp(line["at"], UTC), "text": mask.text(line["text"])} for line in lines]


def of(step: Step) -> dict[str, Any]:
    lines = _lines(step, LINES_SHOWN + 1)
    return {"lines": lines[-LINES_SHOWN:], "has_more": len(lines) > LINES_SHOWN}


def as_text(step: Step) -> str:
    text = []
    for line in _lines(step):
        text += [f"({line['left_out']:,} left out)\n"] * bool(line["left_out"])
        text.append(f"{line['at'].isoformat(timespec='milliseconds')} {line['level'].upper()} {line['text']}\n")
    return "".join(text)
