"""Lays out any plain JSON value as HTML that a person can read."""

import json
from typing import Any

from django.template.defaultfilters import filesizeformat
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from waypost.display.characters import spelled_out, visible
from waypost.runs.control.artifacts import is_file
from waypost.runs.text import shortened

DEEPEST = 6
# Anything longer is folded, never cut: a reviewer must be able to read all that they approve.
FOLD_CHARACTERS = 1200
FOLD_ITEMS = 25
MOST_COLUMNS = 8


def layout(value: Any, depth: int = 0) -> SafeString:
    if is_file(value):
        return _file(value)
    if not isinstance(value, dict | list) or not value:
        return _single(value)
    if depth >= DEEPEST:
        return _text(json.dumps(value, ensure_ascii=False, default=str))
    if isinstance(value, dict):
        pairs = ((visible(name), layout(item, depth + 1)) for name, item in value.items())
        html = format_html('<dl class="kv value">{}</dl>', format_html_join("", "<dt>{}</dt><dd>{}</dd>", pairs))
    elif _is_table(value):
        html = _table(value)
    else:
        items = format_html_join("", "<li>{}</li>", ((layout(item, depth + 1),) for item in value))
        html = format_html('<ol class="value">{}</ol>', items)
    return _folded(f"{len(value):,} items", html) if len(value) > FOLD_ITEMS else html


def in_a_line(value: Any, limit: int = 140) -> str:
    """A hint of the value, for a row of a list."""
    return shortened(", ".join(_flat(value, "")), limit)


def _flat(value: Any, name: str) -> list[str]:
    value = value["name"] if is_file(value) else value
    if isinstance(value, dict) and value:
        return [part for key, item in list(value.items())[:12] for part in _flat(item, key)]
    if isinstance(value, list) and len(value) > 3:
        text = f"{len(value):,} items"
    elif isinstance(value, list) and value and all(map(is_file, value)):
        text = ", ".join(one["name"] for one in value)
    else:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return [f"{name}: {text[:200]}" if name else text[:200]]


def _single(value: Any) -> SafeString:
    if isinstance(value, bool):
        return format_html('<span class="literal">{}</span>', json.dumps(value))
    if value is None or value in ("", [], {}):
        words = {type(None): "none", list: "empty list", dict: "no fields"}.get(type(value), "empty text")
        return format_html('<span class="nothing">{}</span>', words)
    if isinstance(value, int | float):
        return format_html('<span class="literal">{}</span>', str(value))
    return _text(str(value))


def _file(file: dict[str, Any]) -> SafeString:
    html = '<bdi class="text" title="{}, SHA-256 {}">{}</bdi> <span class="muted nowrap">{}</span>'
    kind, digest = spelled_out(file["media_type"]), spelled_out(file["digest"])
    return format_html(html, kind, digest, visible(file["name"]), filesizeformat(min(abs(file["size"]), 2**63)))


def _text(text: str) -> SafeString:
    html = format_html('<bdi class="text">{}</bdi>', visible(text))
    if len(text) <= FOLD_CHARACTERS:
        return html
    return _folded(format_html("{}… ({} characters)", visible(text[:120]), f"{len(text):,}"), html)


def _folded(label: str, html: str) -> SafeString:
    return format_html('<details class="fold"><summary>{}</summary>{}</details>', label, html)


def _is_table(rows: list[Any]) -> bool:
    if len(rows) < 2 or not all(isinstance(row, dict) and row.keys() == rows[0].keys() for row in rows):
        return False
    nested = any(isinstance(cell, dict | list) for row in rows for cell in row.values())
    return 0 < len(rows[0]) <= MOST_COLUMNS and not nested and not any(map(is_file, rows))


def _table(rows: list[dict[str, Any]]) -> SafeString:
    head = format_html_join("", '<th scope="col">{}</th>', ((visible(name),) for name in rows[0]))
    cells = (format_html_join("", "<td>{}</td>", ((_single(row[name]),) for name in rows[0])) for row in rows)
    return format_html(
        '<div class="scroll" tabindex="0"><table class="value">'
        "<thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>",
        head,
        format_html_join("", "<tr>{}</tr>", ((row,) for row in cells)),
    )
