"""Reports as text for a terminal."""

import json
import shlex
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from waypost.display.keys import call_in_words
from waypost.runs import durations, labels
from waypost.runs.models.step import CANCELLED, TIMEOUT
from waypost.runs.text import shortened

LAST_ROWS = 20

SPEND_WORDS = {"cost": "spent", "estimated": "of it estimated", "reserved": "reserved"}


def about_files(request: dict[str, Any]) -> str:
    command = f"workspace {request['run'][:8]} --step {shlex.quote(request['step'])}"
    return f"It is given the run's files. To see the diff: `{command}`"


def printable(line: str) -> str:
    """Agents' text must not steer the terminal or hide in it."""
    if line.isprintable():
        return line
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp")
    return "".join(
        char.encode("unicode_escape").decode() if unicodedata.category(char) in hidden else char for char in line
    )


def compact(value: Any, limit: int | None = None) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if limit is None else shortened(text, limit)


def table(header: Sequence[str], rows: Sequence[Sequence[Any]], indent: str = "") -> Iterator[str]:
    cells = [list(header), *([printable("" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    for row in cells:
        yield indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def short_time(moment: str | None) -> str:
    return (moment or "")[:19].replace("T", " ")


def in_words(name: Any) -> str:
    # A step is stored as verified whether or not it has a `verify=`.
    return "finished" if name == "verified" else str(name).replace("_", " ")


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def status_of(run: dict[str, Any]) -> str:
    return f"{run['status']} ({run['reason']})" if run["reason"] else run["status"]


def run_lines(run: dict[str, Any]) -> Iterator[str]:
    yield f"Run {run['id']}  {run['agent']} v{run['version']}{'  (observing)' if run['observe'] else ''}"
    yield f"{status_of(run)}: {run['explanation']}"
    for effect in run["effects"]:
        if effect["duplicated"]:
            yield f"DUPLICATE: {effect['tool']} ({effect['key']}) may have happened twice. Check the receiver."
    yield ""
    if chain := run["chain"]:
        yield f"Chain     Run {chain['number']:,} of the chain that began with {chain['first']}"
    if run["tenant"]:
        yield f"Tenant    {run['tenant']}"
    if run["labels"]:
        yield f"Labels    {', '.join(labels.written(run['labels']))}"
    yield f"Input     {compact(run['input'], 500)}"
    if run["status"] == "succeeded":
        yield f"Result    {compact(run['result'], 2000)}"
    if progress := run["progress"]:
        yield f"Progress  {progress['done']}" + (f" of {progress['total']}" if progress["total"] is not None else "")
    if run["steps"]:
        counts = Counter(map(_state_of, run["steps"]))
        yield f"Steps     {', '.join(f'{count} {status}' for status, count in counts.items())}"
        overhead = run["overhead"]
        yield "Overhead  {journal_seconds:.3f} s on the journal, {resume_seconds:.3f} s on resumes".format(**overhead)
    if spent := _spent(run["spend"]):
        yield f"Spend     {spent}"
    if run["children"]:
        first = ", ".join(child[:8] for child in run["children"][:LAST_ROWS])
        yield f"Children  {first} ({len(run['children'])} in all)"
    if run["forked_from"]:
        yield f"Fork of   {run['forked_from']}"
    if run["forks"]:
        yield f"Forks     {', '.join(fork[:8] for fork in run['forks'])}"
    calls = [(one["step"], durations.in_words(timedelta(seconds=one["seconds"]))) for one in run["under_way"]]
    yield from _calls("Under way", ("KEY", "FOR"), calls, None)
    yield from _section("Waits", ("REASON", "DETAIL"), [(one["reason"], one["detail"]) for one in run["waits"]])
    steps = [
        (one["key"], _state_of(one), one["via"] if one["via"] != CANCELLED else "", one["failures"] or "", one["error"])
        for one in run["steps"]
    ]
    yield from _calls("Steps", ("KEY", "STATUS", "VIA", "FAILURES", "LAST ERROR"), steps)
    charges = [_charge_row(one) for one in run["charges"]]
    yield from _section("Charges", ("STEP", "WHAT", "OUTCOME", "TOKENS", "COST"), charges)
    yield from _would_have(run["effects"]) if run["observe"] else effect_lines("Effects", run["effects"])
    offer = f"; `undo {run['id'][:8]} --unreached` undoes them" * (not run["observe"])
    yield from effect_lines(f"Earlier writes that stand, and that it did not make{offer}", run["unreached"])
    approvals = [(one["id"], one["status"], one["summary"] or one["tool"]) for one in run["approvals"]]
    yield from _section("Approvals", ("ID", "STATUS", "WHAT"), approvals)


def _calls(
    title: str, header: Sequence[str], rows: Sequence[Sequence[Any]], most: int | None = LAST_ROWS
) -> Iterator[str]:
    """Each row starts with a key. Those of tasks, branches and turns are hard to read, but commands take them."""
    if any("]/" in row[0] for row in rows):
        header, rows = ("CALL", *header), [(call_in_words(row[0]), *row) for row in rows]
    return _section(title, header, rows, most)


def _state_of(step: dict[str, Any]) -> str:
    if step["kind"] == TIMEOUT and step["ended_at"]:
        return "not reached" if step["via"] == CANCELLED else "ran out"
    return CANCELLED if step["via"] == CANCELLED else in_words(step["status"])


def _spent(spend: dict[str, Any]) -> str:
    parts = [f"${spend[name]} {word}" for name, word in SPEND_WORDS.items() if float(spend[name])]
    return ", ".join(parts + [f"{spend['tokens']:,} tokens"] * bool(spend["tokens"]))


def _charge_row(charge: dict[str, Any]) -> tuple[Any, ...]:
    cost = {"reserved": "up to ${reserved}", "estimated": "${cost} (estimate)"}.get(charge["status"], "${cost}")
    tokens = charge["input_tokens"] + charge["output_tokens"] or ""
    return charge["step"], charge["model"] or charge["name"], charge["outcome"], tokens, cost.format(**charge)


def effect_lines(title: str, effects: list[dict[str, Any]], most: int | None = LAST_ROWS) -> Iterator[str]:
    rows = [(one["id"], one["tool"], one["status"], one["reference"], compact(one["arguments"], 80)) for one in effects]
    return _section(title, ("ID", "TOOL", "STATUS", "REFERENCE", "ARGUMENTS"), rows, most)


def _would_have(effects: list[dict[str, Any]]) -> Iterator[str]:
    rows = [(one["tool"], "yes" if one["needs_approval"] else "no", compact(one["arguments"], 200)) for one in effects]
    return _section("It would have called", ("TOOL", "NEEDS APPROVAL", "ARGUMENTS"), rows, None)


def _section(
    title: str, header: Sequence[str], rows: Sequence[Sequence[Any]], most: int | None = LAST_ROWS
) -> Iterator[str]:
    if rows:
        shown = rows[-most:] if most else rows
        yield ""
        yield title + (f" (the last {len(shown)} of {len(rows)}; --json has all)" if len(shown) < len(rows) else "")
        yield from table(header, shown, "  ")
