"""CSV that a spreadsheet opens as it is meant, with users' text as text."""

import csv
import io
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from waypost.display.characters import spelled_out

TYPE = "text/csv; charset=utf-8"
FORMULA_STARTS = tuple("=+-@＝＋－＠")


def lines(columns: Sequence[str], batches: Iterable[list[dict[str, Any]]], numbers: Collection[str]) -> Iterator[str]:
    # The mark makes spreadsheets read it as UTF-8.
    yield "\ufeff" + ",".join(columns) + "\r\n"
    for batch in batches:
        text = io.StringIO()
        # Quoted throughout: a spreadsheet that splits at semicolons must not find a new cell inside one.
        writer = csv.writer(text, quoting=csv.QUOTE_ALL)
        writer.writerows([row[name] if name in numbers else _cell(row[name]) for name in columns] for row in batch)
        yield text.getvalue()


def _cell(value: Any) -> str:
    text = json.dumps(value) if isinstance(value, dict) else spelled_out("" if value is None else value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
