"""The end of what a step has logged."""

from datetime import UTC, datetime
from typing import Any

from waypost.runs import codec
from waypost.runs.engine.log_lines import KIND
from waypost.runs.models import Step
from waypost.runs.state import secrets

LINES_SHOWN = 500


def of(step: Step) -> dict[str, Any]:
    entries = step.run.stream_entries.filter(kind=KIND, key=step.key).order_by("-number")
    newest, mask = list(entries.values_list("attempt", "data")[: LINES_SHOWN + 1]), secrets.mask(step.run_id)
    lines = [codec.load(bytes(data)) | {"attempt": attempt} for attempt, data in reversed(newest[:LINES_SHOWN])]
    for line in lines:
        line |= {"at": datetime.fromtimestamp(line["at"], UTC), "text": mask.text(line["text"])}
    return {"lines": lines, "has_more": len(newest) > LINES_SHOWN}


def as_text(step: Step) -> str:
    entries = step.run.stream_entries.filter(kind=KIND, key=step.key).order_by("number").values_list("data", flat=True)
    mask, text = secrets.mask(step.run_id), []
    for line in (codec.load(bytes(data)) for data in entries):
        text += [f"({line['left_out']:,} left out)\n"] * bool(line["left_out"])
        at = datetime.fromtimestamp(line["at"], UTC).isoformat(timespec="milliseconds")
        text.append(f"{at} {line['level'].upper()} {mask.text(line['text'])}\n")
    return "".join(text)
