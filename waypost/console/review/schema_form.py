"""A form made from a JSON Schema, with a field for each value inside its objects."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from django import forms
from django.http import QueryDict

from waypost.approvals import fields
from waypost.console.review.controls import NOTHING, Control, control_for
from waypost.runs.codec import schemas
from waypost.runs.text import sentence

DEEPEST = 4
# Django refuses a form of over 1,000 fields. Past this, objects are edited as JSON.
MOST_FIELDS = 200


@dataclass(frozen=True)
class Slot:
    path: tuple[str, ...]
    schema: dict[str, Any]
    control: Control
    value: Any
    required: bool
    nullable: bool
    description: str

    @property
    def shown(self) -> str:
        return "" if self.value is NOTHING or self.value is None else self.control.show(self.value)


class SchemaForm(forms.Form):
    """With a `value` it edits that, and its result holds only what was changed. Without, it asks for a new one."""

    def __init__(
        self, schema: dict[str, Any], data: QueryDict | None, value: Any = NOTHING, secret: Collection[str] = ()
    ) -> None:
        super().__init__(data)
        self.schema, self.secret, self.editing = schema, secret, value is not NOTHING
        self.fixed = fields.fixed(schema, value) if self.editing else {}
        self.found: dict[tuple[str, ...], Any] = {}
        for deepest in (DEEPEST, 1):
            self.slots = {f"field-{n}": slot for n, slot in enumerate(self._slots(schema, value, (), True, deepest))}
            if len(self.slots) <= MOST_FIELDS:
                break
        for name, slot in self.slots.items():
            self.fields[name] = forms.CharField(
                label=slot.path[-1] if slot.path else "Your answer",
                initial=slot.shown,
                required=False,
                strip=False,
                widget=slot.control.widget,
                help_text=f"{slot.description} {slot.control.hint}".strip(),
            )

    def sections(self) -> list[tuple[str, list[forms.BoundField]]]:
        grouped: dict[str, list[forms.BoundField]] = {}
        for name, slot in self.slots.items():
            grouped.setdefault(".".join(slot.path[:-1]), []).append(self[name])
        return sorted(grouped.items(), key=lambda section: section[0] != "")

    def left_out(self) -> list[str]:
        """The fixed values that would otherwise have a field."""
        edited = {slot.path for slot in self.slots.values()}
        return [fields.name(place) for place in self.fixed if not any(place[: len(one)] == one for one in edited)]

    def result(self) -> Any:
        if () in self.found:
            return self.found[()]
        whole: dict[str, Any] = {}
        for path, value in self.found.items():
            inner = whole
            for name in path[:-1]:
                inner = inner.setdefault(name, {})
            inner[path[-1]] = value
        return whole

    def clean(self) -> None:
        for name, slot in self.slots.items():
            if name in self.errors:
                continue
            text = self.cleaned_data[name].replace("\r\n", "\n")
            if self.editing and (text == slot.shown or name not in self.data):
                continue
            try:
                if (value := self._read(slot, text)) is not NOTHING:
                    self.found[slot.path] = value
            except ValueError as error:
                self.add_error(name, str(error))

    def _read(self, slot: Slot, text: str) -> Any:
        if not text.strip():
            if slot.nullable:
                return None
            if not self.editing and not slot.required:
                return NOTHING
            is_unanswered = not self.editing and slot.schema.get("type") != "array"
            if is_unanswered or not slot.control.blank_is_text:
                raise ValueError("This needs a value.")
        value = slot.control.read(text)
        if problem := schemas.problem(slot.schema | {"$defs": self.schema.get("$defs", {})}, value):
            raise ValueError(sentence(problem))
        return value

    def _slots(self, schema: Any, value: Any, path: tuple[str, ...], required: bool, deepest: int) -> Iterator[Slot]:
        schema = self._resolved(schema)
        every = [self._resolved(one) for one in schema.get("anyOf") or schema.get("oneOf") or [schema]]
        options = [one for one in every if one.get("type") != "null"]
        only = options[0] if len(options) == 1 else {}
        properties = only.get("properties", {})
        if value is NOTHING and not self.editing:
            value = schema.get("default", NOTHING)
        if isinstance(value, dict):
            names = list(value) + [name for name in properties if name not in value]
        else:
            # An object that may be left out is one field: its own fields could not say "none of us".
            names = list(properties) if value is NOTHING and required and every == options else []
        if (names or (self.editing and not path)) and len(path) < deepest:
            for name in names:
                if (path or name not in self.secret) and (*path, name) not in self.fixed:
                    inner = value.get(name, NOTHING) if isinstance(value, dict) else NOTHING
                    inner_schema = properties.get(name, only.get("additionalProperties"))
                    yield from self._slots(
                        inner_schema, inner, (*path, name), name in only.get("required", ()), deepest
                    )
            return
        control = control_for(options, value)
        yield Slot(path, schema, control, value, required, every != options, str(schema.get("description", "")))

    def _resolved(self, schema: Any) -> dict[str, Any]:
        if not isinstance(schema, dict):
            return {}
        name = str(schema.get("$ref", "")).removeprefix("#/$defs/")
        rest = {key: item for key, item in schema.items() if key != "$ref"}
        return self.schema.get("$defs", {}).get(name, {}) | rest
