"""One form control for each kind of JSON value: how it shows a value, and how it reads one back."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from django import forms

from waypost.display.characters import editable_json, spelled_out
from waypost.runs.control import artifacts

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


class Checkboxes(forms.CheckboxSelectMultiple):
    """Its value is text like any other control's: what is ticked, one on each line."""

    def value_from_datadict(self, data: Any, files: Any, name: str) -> str:
        return "\n".join(super().value_from_datadict(data, files, name) or ())

    def format_value(self, value: Any) -> list[str]:
        return (value or "").splitlines()


# The form reads the file itself.
UPLOAD = Control(forms.FileInput(), lambda file: "", str)


def control_for(options: list[dict[str, Any]], value: Any, *, is_answer: bool) -> Control:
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
            return _text(first, value if given else "", is_answer)
        case "array" if (choices := _choices(first.get("choices", []))) and (not given or _is_among(value, choices)):
            return _several(choices, value if given else [])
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


def _is_among(value: Any, choices: list[Any]) -> bool:
    return isinstance(value, list) and all(one in choices and value.count(one) == 1 for one in value)


def _several(choices: list[Any], ticked: list[Any]) -> Control:
    """Checkboxes cannot say an order, so a list that has one of its own leads the choices."""
    in_order = ticked == [one for one in choices if one in ticked]
    one_of = _choice(offered := choices if in_order else ticked + choices)
    return Control(
        Checkboxes(choices=_labelled(offered)),
        lambda values: "\n".join(map(one_of.show, values)),
        lambda text: [one_of.read(key) for key in dict.fromkeys(_lines(text))],
        blank_is_text=True,
    )


def _choice(values: list[Any]) -> Control:
    by_key = {json.dumps(value): value for value in values}

    def read(key: str) -> Any:
        if key not in by_key:
            raise ValueError("Choose one of the options.")
        return by_key[key]

    return Control(forms.Select(choices=[("", "—"), *_labelled(values)]), json.dumps, read)


def _labelled(values: list[Any]) -> list[tuple[str, str]]:
    by_key = {json.dumps(value): value for value in values}
    return [(key, {"true": "Yes", "false": "No"}.get(key) or spelled_out(value)) for key, value in by_key.items()]


def _text(schema: dict[str, Any], value: str, is_answer: bool) -> Control:
    if schema.get("format") == "date":
        return Control(forms.TextInput({"type": "date"}), str, _date)
    is_prose = is_answer and not {"format", "pattern"} & set(schema) and schema.get("maxLength", math.inf) > 100
    is_long = is_prose or "\n" in value or len(value) > 100
    widget = forms.Textarea({"rows": min(value.count("\n") + 3, 14)}) if is_long else forms.TextInput()
    hint = "Such as 2030-01-31T09:00:00+00:00." if schema.get("format") == "date-time" else ""
    return Control(widget, str, (lambda text: text.rstrip("\n")) if is_prose else str, hint, blank_is_text=True)


def _json(value: Any) -> Control:
    """A file inside it appears by its name."""
    files: dict[str, Any] = {}
    for file in dict.fromkeys(artifacts.in_plain(value)):
        label = f"(file {file.name})"
        files[f"(file {len(files) + 1}: {file.name})" if label in files else label] = asdict(file)

    def show(whole: Any) -> str:
        return editable_json(_swapped(whole, [(file, label) for label, file in files.items()]))

    lines = 1 if value is NOTHING else show(value).count("\n") + 1
    widget = forms.Textarea({"rows": min(lines + 1, 16), "class": "mono", "spellcheck": "false"})
    return Control(widget, show, lambda text: _swapped(_parsed(text), list(files.items())), "As JSON.")


def _swapped(value: Any, pairs: list[tuple[Any, Any]]) -> Any:
    if not pairs:
        return value
    for old, new in pairs:
        if value == old:
            return new
    if isinstance(value, dict):
        return {name: _swapped(item, pairs) for name, item in value.items()}
    return [_swapped(item, pairs) for item in value] if isinstance(value, list) else value


def _decimal(text: str) -> str:
    if not NUMBER.fullmatch(text.strip()):
        raise ValueError("Enter a number such as 1250.50, with a point and no thousands separator.")
    return text.strip()


def _number(text: str) -> int | float:
    if not math.isfinite(number := float(_decimal(text))):
        raise ValueError("That number is too large.")
    return int(text) if text.strip().lstrip("+-").isdecimal() else number


def _exact(text: str) -> float | Decimal:
    """A float, unless that would be another number."""
    number = _number(text)
    return number if Decimal(repr(number)) == Decimal(text) else Decimal(text)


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
        return json.loads(text, parse_constant=_number, parse_float=_exact)
    except json.JSONDecodeError as error:
        raise ValueError(f"This is not JSON. {error.msg}, on line {error.lineno}.") from None
    except RecursionError:
        raise ValueError("This is nested too deeply.") from None
