"""One form control for each kind of JSON value: how it shows a value, and how it reads one back."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Any

from django import forms

from waypost.display.characters import editable_json, spelled_out

# No value at all, as opposed to null.
NOTHING: Any = object()
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)


@dataclass(frozen=True)
class Control:
    widget: forms.Widget
    show: Callable[[Any], str]
    # Raises ValueError, with a sentence for the person.
    read: Callable[[str], Any]
    hint: str = ""
    blank_is_text: bool = False


def control_for(options: list[dict[str, Any]], value: Any) -> Control:
    """`options` are the schemas that the value may have, apart from null. JSON serves where nothing else does."""
    kinds = {str(option.get("type") or _kind_of(value)) for option in options}
    first, given = options[0] if options else {}, value is not NOTHING and value is not None
    if choices := _choices(options):
        return _choice(choices + ([value] if given and value not in choices else []))
    # This is how pydantic describes a Decimal. It travels as text, which keeps every digit.
    is_decimal = [option.get("type") for option in options] == ["number", "string"]
    if is_decimal and (not given or (isinstance(value, str) and NUMBER.fullmatch(value))):
        return Control(forms.TextInput({"inputmode": "decimal"}), str, _decimal)
    if len(kinds) != 1:
        return _json(value)
    match kinds.pop():
        case "boolean" if not given or isinstance(value, bool):
            return _choice([True, False])
        case "integer" if not given or isinstance(value, int):
            return Control(forms.TextInput(), str, _integer)
        case "number" if not given or isinstance(value, int | float):
            return Control(forms.TextInput(), str, _number)
        case "string" if not given or _is_plain(value):
            return _text(first, value if given else "")
        case "array" if first.get("items") == {"type": "string"} and (not given or _is_lines(value)):
            return Control(forms.Textarea({"rows": 4}), "\n".join, _lines, "One on each line.", blank_is_text=True)
    return _json(value)


def _kind_of(value: Any) -> str:
    if value is NOTHING:
        return "string"
    return {bool: "boolean", int: "number", float: "number", str: "string"}.get(type(value), "json")


def _is_plain(value: Any) -> bool:
    """Whether a text box would show all of it, and give it back as it was."""
    return isinstance(value, str) and "\r" not in value and spelled_out(value) == value


def _is_lines(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_plain, value)) and _lines("\n".join(value)) == value


def _choices(options: list[dict[str, Any]]) -> list[Any]:
    listed = [[option["const"]] if "const" in option else option.get("enum") for option in options]
    return [one for some in listed for one in some or () if one is not None] if all(listed) else []


def _choice(values: list[Any]) -> Control:
    by_key = {json.dumps(value): value for value in values}
    labels = [(key, {"true": "Yes", "false": "No"}.get(key) or spelled_out(value)) for key, value in by_key.items()]

    def read(key: str) -> Any:
        if key not in by_key:
            raise ValueError("Choose one of the options.")
        return by_key[key]

    return Control(forms.Select(choices=[("", "—"), *labels]), json.dumps, read)


def _text(schema: dict[str, Any], value: str) -> Control:
    if schema.get("format") == "date":
        return Control(forms.TextInput({"type": "date"}), str, _date)
    is_long = "\n" in value or len(value) > 100
    widget = forms.Textarea({"rows": min(value.count("\n") + 3, 14)}) if is_long else forms.TextInput()
    hint = "Such as 2030-01-31T09:00:00+00:00." if schema.get("format") == "date-time" else ""
    return Control(widget, str, str, hint, blank_is_text=True)


def _json(value: Any) -> Control:
    lines = 1 if value is NOTHING else editable_json(value).count("\n") + 1
    widget = forms.Textarea({"rows": min(lines + 1, 16), "class": "mono", "spellcheck": "false"})
    return Control(widget, editable_json, _parsed, "As JSON.")


def _decimal(text: str) -> str:
    if not NUMBER.fullmatch(text.strip()):
        raise ValueError("Enter a number such as 1250.50, with a point and no thousands separator.")
    return text.strip()


def _number(text: str) -> int | float:
    if not math.isfinite(number := float(_decimal(text))):
        raise ValueError("That number is too large.")
    return int(text) if text.strip().lstrip("+-").isdecimal() else number


def _integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,100}", text.strip()):
        raise ValueError("Enter a whole number, with no separators.")
    return int(text)


def _date(text: str) -> str:
    try:
        return date.fromisoformat(text.strip()).isoformat()
    except ValueError:
        raise ValueError("Enter a date such as 2030-01-31.") from None


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=_number, parse_float=_number)
    except json.JSONDecodeError as error:
        raise ValueError(f"This is not JSON. {error.msg}, on line {error.lineno}.") from None
    except RecursionError:
        raise ValueError("This is nested too deeply.") from None
