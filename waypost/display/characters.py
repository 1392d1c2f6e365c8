"""Shows text that agents, models and users wrote as exactly what it is."""

import json
import re
import unicodedata
from collections.abc import Callable

from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

# Controls, format characters (zero width, direction), surrogates, private and unassigned ones, and odd spaces.
HIDDEN_CATEGORIES = {"Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp", "Zs"}
# Letters, marks and symbols by category, that nevertheless draw nothing.
BLANKS = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
NOT_PLAIN = re.compile(r"(?!\r\n)[^\t\n -~]")


def _marked(text: str, mark: Callable[[str], str]) -> str:
    def replace(match: re.Match[str]) -> str:
        character = match.group()
        hidden = unicodedata.category(character) in HIDDEN_CATEGORIES or BLANKS.match(character)
        return mark(character) if hidden else character

    return NOT_PLAIN.sub(replace, text)


def _chip(character: str) -> str:
    name = unicodedata.name(character, "unprintable character").capitalize()
    return format_html('<span class="hidden-char" title="{}">U+{}</span>', name, f"{ord(character):04X}")


def visible(text: object) -> SafeString:
    """HTML: escaped, with a mark in the place of each invisible or direction-changing character."""
    return mark_safe(_marked(escape(str(text)), _chip))


def spelled_out(text: object) -> str:
    """The same as plain text, for attributes, titles and exports. It still needs escaping."""
    # Joining drops a SafeString's promise.
    return _marked("".join([str(text), ""]), lambda character: f"[U+{ord(character):04X}]")


def editable_json(value: object) -> str:
    """JSON in which each invisible character is an escape, so that it can be seen and deleted in a form."""
    return _marked(json.dumps(value, ensure_ascii=False, indent=2), _escaped)


def _escaped(character: str) -> str:
    return "\\u007f" if character == "\x7f" else json.dumps(character)[1:-1]
